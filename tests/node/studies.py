"""Studies made from real scans, coarse enough to be analysed in a moment, and a hospital that sends them."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
from pydicom import dcmread
from pydicom.uid import ExplicitVRLittleEndian, generate_uid

from pulmonode.dicom_io.series import load_series
from pulmonode.dicom_io.synthetic import write_ct_series
from pulmonode.node.demo.reading import read_report
from pulmonode.node.store.tables import FINAL_STATES
from tests.peers import storescu, wait_for

ADA = {"PatientID": "70412", "PatientName": "Okafor^Ada", "PatientBirthDate": "19560302"}
LIV = {"PatientID": "88110", "PatientName": "Berg^Liv", "PatientBirthDate": "19611123"}


@functools.cache
def _coarse(folder, every):
    volume = load_series(folder.glob("*.dcm")).volume
    hu = volume.hu[::every].astype(np.float32)
    slices, rows, columns = hu.shape
    hu = hu[:, : rows // 4 * 4, : columns // 4 * 4].reshape(slices, rows // 4, 4, columns // 4, 4)
    z, y, x = volume.spacing_mm
    return replace(volume, hu=hu.mean(axis=(2, 4)), spacing_mm=(z * every, y * 4, x * 4))


@dataclass
class Series:
    """`files` run from the feet to the head."""

    files: list
    uid: str
    study_uid: str

    def again(self, *, new_uids=False, edit=None, **attributes):
        """The same series UID, in new files."""
        folder = Path(mkdtemp(dir=self.files[0].parents[1]))
        for path in self.files:
            image = dcmread(path)
            image.update(attributes)
            if new_uids:
                image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = generate_uid()
            image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
            if edit:
                edit(image)
            image.save_as(folder / path.name)
        files = [folder / path.name for path in self.files]
        return Series(files, image.SeriesInstanceUID, image.StudyInstanceUID)

    def __getitem__(self, part):
        return replace(self, files=self.files[part])


class Anatomy:
    """Parts of two real patients. No header names the part, so only the pixels can tell."""

    def __init__(self, data, folder):
        chest = _coarse(data / "series/tumour-lung1", 2)
        head = _coarse(data / "series/tilted-head", 1)
        volumes = {
            "chest": chest,
            "abdomen": replace(chest, hu=chest.hu[: len(chest.hu) * 45 // 100]),
            "heart": replace(chest, hu=chest.hu[15:45, 40:88, 40:88]),
            "head": replace(head, spacing_mm=(head.spacing_mm[0] * 1.3, 2.2, 2.2)),
        }
        self._steps = {name: volume.spacing_mm[0] for name, volume in volumes.items()}
        self._parts = {
            name: Series(write_ct_series(volume, folder / name), "", "") for name, volume in volumes.items()
        }

    def study(self, **attributes):
        """Makes the series of one new study."""
        common = {"StudyInstanceUID": generate_uid(), "SeriesDescription": "", "BodyPartExamined": ""}
        common |= ADA | {"PatientID": generate_uid()[-12:]} | attributes

        def series(part="chest", thickness=6, **own):
            stated = {"SliceThickness": thickness, "SpacingBetweenSlices": round(self._steps[part], 2)}
            stated |= {"SeriesInstanceUID": generate_uid()}
            return self._parts[part].again(new_uids=True, **common | stated | own)

        return series


def brighter(image):
    image.PixelData = (image.pixel_array + 40).astype("<i2").tobytes()


class Hospital:
    def __init__(self, node, pacs):
        self.node, self.pacs = node, pacs

    def send(self, *series, **how):
        """In one association. Returns each one's newest job, once all the work is done."""
        storescu(self.node.port, *(path for each in series for path in each.files), **how)
        return self.jobs(*series)

    def jobs(self, *series, states=FINAL_STATES):
        def newest():
            assert self.node.process.poll() is None, self.node.log
            jobs = self.node.jobs()
            found = [[job for job in jobs if job["series_uid"] == each.uid][-1] for each in series]
            return all(job["state"] in states for job in found) and found

        return wait_for(newest, "the jobs to end", 120)

    def received(self, series, modality):
        datasets = (one.dataset for one in self.pacs.of_study(series.study_uid))
        return [each for each in datasets if each.Modality == modality]

    def summaries(self, series):
        return self.received(series, "SR")


def source_of(summary):
    return summary.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence[0].SeriesInstanceUID


def notes_of(summary):
    return " ".join(read_report(summary).notes)


def lung_ml(summary):
    return read_report(summary).groups["Both lungs"]["Volume"].number
