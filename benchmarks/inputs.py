"""Scans of any size, made from the benchmark chest, so that each shows the same lungs."""

from dataclasses import replace

import imagecodecs
import numpy as np
import pydicom
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGLosslessSV1
from scipy import ndimage

from pulmonode.dicom_io.synthetic import write_ct_series
from tests.dicom_io import scans

# So many of the chest's slices at each end show no lung.
BEYOND_THE_LUNGS = 6


def with_slices(volume, count):
    """The same length of body in `count` slices, each interpolated between two of the source."""
    places = np.linspace(0, len(volume.hu) - 1, count)
    hu = np.empty((count, *volume.hu.shape[1:]), np.int16)
    for plane, place in zip(hu, places, strict=True):
        below = min(int(place), len(volume.hu) - 2)
        share = np.float32(place - below)
        plane[:] = np.rint((1 - share) * volume.hu[below] + share * volume.hu[below + 1])
    step_mm = float(places[1] * volume.spacing_mm[0])
    return replace(
        volume,
        hu=hu,
        spacing_mm=(step_mm, *volume.spacing_mm[1:]),
        acquisition=replace(volume.acquisition, slice_thickness_mm=max(step_mm, 0.6)),
    )


def head_to_toe(volume, count, step_mm=0.6):
    """The chest at `step_mm`, with its abdomen and neck drawn out until there are `count` slices."""
    chest = with_slices(volume, round((len(volume.hu) - 1) * volume.spacing_mm[0] / step_mm) + 1)
    missing, ends = count - len(chest.hu), round(BEYOND_THE_LUNGS * volume.spacing_mm[0] / step_mm)
    below, above = np.arange(missing - missing // 5) % ends, -1 - np.arange(missing // 5) % ends
    return replace(chest, hu=chest.hu[np.r_[below[::-1], : len(chest.hu), above]])


def with_matrix(volume, size):
    zoom = size / volume.hu.shape[1]
    hu = np.stack([ndimage.zoom(plane, zoom, order=1, mode="nearest", grid_mode=True) for plane in volume.hu])
    step_mm, *pixel_mm = volume.spacing_mm
    return replace(volume, hu=hu, spacing_mm=(step_mm, *(each / zoom for each in pixel_mm)))


def write(volume, folder, *, enhanced=False):
    """A file per slice in lossless JPEG, as the benchmark chest is, or one uncompressed multi-frame file."""
    paths = write_ct_series(volume, folder)
    if enhanced:
        images = scans.enhanced([pydicom.dcmread(path) for path in paths])
        for path in paths:
            path.unlink()
        return scans.save(images, folder)
    for path in paths:
        image = pydicom.dcmread(path)
        stream = imagecodecs.jpeg8_encode(
            scans.pixels(image).view(np.uint16), lossless=True, bitspersample=16
        )
        image.file_meta.TransferSyntaxUID = JPEGLosslessSV1
        image.add_new("PixelData", "OB", encapsulate([bytes(stream)]))
        image.save_as(path)
    return paths
