"""Ways to change a real scan so that the right answer stays known, and independent readers of results."""

import copy
import subprocess

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.dataset import Dataset
from pydicom.encaps import encapsulate
from pydicom.uid import EnhancedCTImageStorage, ExplicitVRLittleEndian, generate_uid

from pulmonode.dicom_io.pixels import decode_frame
from pulmonode.dicom_io.series import load_series
from pulmonode.findings import Findings, Lobe, Lung, Masks, Measurement, Opacity, Provenance, region_name
from tests.needs import program

PROVENANCE = Provenance(
    version="1.2.3", engine="threshold", weights_sha256="a" * 64, profile="default", profile_sha256="b" * 64
)


def save(images, folder):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{index:03d}.dcm" for index in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        image.save_as(path, enforce_file_format=True)
    return paths


def load(images, folder):
    return load_series(save(images, folder))


def assert_same(series, clean):
    np.testing.assert_array_equal(series.volume.hu, clean.volume.hu)
    assert series.volume.hu.dtype == np.int16
    assert series.volume.spacing_mm == pytest.approx(clean.volume.spacing_mm)


def assert_goes_back(series, images):
    """What lies on the volume's grid returns to the very pixels that it came from."""
    stored = {image.SOPInstanceUID: pixels(image) for image in images}
    for piece, plane in zip(series.slices, series.stack.to_stored(series.volume.hu), strict=True):
        np.testing.assert_array_equal(plane + 1024, stored[piece.dataset.SOPInstanceUID])


def shrunk(folder, rows, columns):
    """A real series, feet first and uncompressed, with only some of its rows and columns."""
    images = sorted(map(pydicom.dcmread, folder.iterdir()), key=lambda each: each.ImagePositionPatient[2])
    for image in images:
        array = decode_frame(image, 0)[rows, columns]
        del image.PixelData
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        image.PixelSpacing = np.round(np.multiply(image.PixelSpacing, [rows.step, columns.step]), 6).tolist()
        set_pixels(image, array)
        image["PixelData"].VR = "OW"
    return images


def compress(image, syntax, stream):
    image.file_meta.TransferSyntaxUID = syntax
    image.PixelData = encapsulate([bytes(stream)])
    image["PixelData"].VR = "OB"


def change(images, **attributes):
    for image in images:
        image.update(attributes)
    return images


def clone(images, **attributes):
    """Copies that are other instances."""
    return [
        change([copy.deepcopy(image)], SOPInstanceUID=generate_uid(), **attributes)[0] for image in images
    ]


def pixels(image):
    kind = "<i2" if image.PixelRepresentation else "<u2"
    return np.frombuffer(image.PixelData, kind).reshape(image.Rows, image.Columns)


def set_pixels(image, array):
    image.PixelData = np.ascontiguousarray(array, "<i2" if image.PixelRepresentation else "<u2").tobytes()
    image.Rows, image.Columns = array.shape


def move(image, offset):
    image.ImagePositionPatient = np.round(np.add(image.ImagePositionPatient, offset), 5).tolist()


def turn(images, *, transpose, flip_rows, flip_columns):
    """The same patient, stored another way up."""
    for image in images:
        array, spacing = pixels(image), list(image.PixelSpacing)
        directions = np.reshape(image.ImageOrientationPatient, (2, 3))[::-1].astype(float)
        for axis, flip in enumerate((flip_rows, flip_columns)):
            if flip:
                move(image, directions[axis] * spacing[axis] * (array.shape[axis] - 1))
                array, directions[axis] = np.flip(array, axis), -directions[axis]
        if transpose:
            array, directions, spacing = array.T, directions[::-1], spacing[::-1]
        set_pixels(image, array)
        image.ImageOrientationPatient, image.PixelSpacing = directions[::-1].ravel().tolist(), spacing
    return images


def tilt(images, degrees=20):
    cosines = [1, 0, 0, 0, round(np.cos(np.radians(degrees)), 7), -round(np.sin(np.radians(degrees)), 7)]
    return change(images, ImageOrientationPatient=cosines)


def uneven(images):
    return images[:20] + images[21::2]


def enhanced(images):
    """One multi-frame image, with its geometry and rescale in functional groups only."""

    def group(image, **keywords):
        groups = Dataset()
        for sequence, names in keywords.items():
            setattr(groups, sequence, [Dataset({image[name].tag: image.pop(name) for name in names})])
        return groups

    whole = images[0]
    whole.PerFrameFunctionalGroupsSequence = [
        group(
            image,
            PlanePositionSequence=["ImagePositionPatient"],
            PixelValueTransformationSequence=["RescaleSlope", "RescaleIntercept"],
        )
        for image in images
    ]
    shared = group(
        whole,
        PixelMeasuresSequence=["PixelSpacing", "SliceThickness"],
        PlaneOrientationSequence=["ImageOrientationPatient"],
        CTReconstructionSequence=["ConvolutionKernel"],
    )
    whole.SharedFunctionalGroupsSequence = [shared]
    whole.PixelData = b"".join(image.PixelData for image in images)
    return change([whole], SOPClassUID=EnhancedCTImageStorage, NumberOfFrames=len(images))


def threshold_findings(volume, *extra, lobes=True, **more):
    """Findings whose masks differ left from right, front from back and top from bottom."""
    z, y, x = np.ogrid[tuple(slice(0, 1, size * 1j) for size in volume.hu.shape)]
    inside = (volume.hu > -950) & (volume.hu < -200) & (abs(y - 0.5) < 0.2) & (abs(x - 0.5) < 0.3)
    right = x < 0.5
    masks = Masks(
        (inside * np.where(right, 1, 2)).astype(np.uint8),
        (inside * np.digitize(volume.hu, [-600, -400])).astype(np.uint8),
        (inside * np.where(right, 5 - np.digitize(z, [0.3, 0.6]), 2 - (z > 0.5))).astype(np.uint8)
        if lobes
        else None,
    )
    regions = ["lungs", *map(region_name, [*Lung, *(Lobe if lobes else ()), *Opacity])]
    volumes = [
        Measurement("volume", masks.region(name).sum() * volume.voxel_ml, "ml", name) for name in regions
    ]
    return Findings(
        **{"masks": masks, "measurements": (*volumes, *extra), "warnings": (), "provenance": PROVENANCE}
        | more
    )


def dciodvfy_errors(path):
    checked = subprocess.run([program("dciodvfy"), path], capture_output=True, check=False)
    lines = checked.stderr.decode(errors="replace").splitlines()
    assert {"Segmentation", "ComprehensiveSR", "CTImage", "SCImage", "EncapsulatedPDF"} & set(lines), lines
    return [line for line in lines if line.startswith(("Error", "Abort"))]


def read_with_dcmqi(seg, folder):
    """A SEG as one SimpleITK label map."""
    folder.mkdir()
    command = [program("segimage2itkimage"), "--inputDICOM", seg, "--outputDirectory", folder]
    subprocess.run([*command, "--mergeSegments", "-t", "nrrd"], capture_output=True, check=True)
    (path,) = folder.glob("*.nrrd")
    return sitk.ReadImage(path)


def on_source_grid(labels, folder):
    source = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    return sitk.GetArrayFromImage(sitk.Resample(labels, source, interpolator=sitk.sitkNearestNeighbor))


def named(parent, meaning):
    return [
        child for child in parent.ContentSequence if child.ConceptNameCodeSequence[0].CodeMeaning == meaning
    ]


def groups(path):
    """The measurement groups of an SR, by their tracking identifiers."""
    (measurements,) = named(pydicom.dcmread(path), "Imaging Measurements")
    return {
        named(group, "Tracking Identifier")[0].TextValue: group
        for group in named(measurements, "Measurement Group")
    }


def number(group, meaning):
    return named(group, meaning)[0].MeasuredValueSequence[0]
