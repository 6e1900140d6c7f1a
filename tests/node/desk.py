"""A data folder with its job table, worked by hand: no listener, no analysis and no timers."""

import shutil
import time
from contextlib import closing, contextmanager
from io import BytesIO

import yaml
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from pulmonode.config.settings import load_settings
from pulmonode.dicom_io.patients import patient_key
from pulmonode.node.admin.history import History
from pulmonode.node.delivery.courier import Courier
from pulmonode.node.delivery.planning import next_delivery, plan_deliveries
from pulmonode.node.housekeeping.retention import DAY, Housekeeping
from pulmonode.node.store.binding import take_up
from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.database import Database
from pulmonode.node.store.spool import Spool
from pulmonode.node.store.tables import Job, JobState

CLASSES = {
    "anatomy_seg": uid.SegmentationStorage,
    "summary_sr": uid.ComprehensiveSRStorage,
    "not_analysed": uid.SecondaryCaptureImageStorage,
}
NOWHERE = {"ae_title": "PACS", "host": "127.0.0.1", "port": 1}
"""For tests that send nothing."""


def encoded(sop_class, sop_instance, **attributes):
    dataset = Dataset()
    dataset.update({"SOPClassUID": sop_class, "SOPInstanceUID": sop_instance, **attributes})
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.save_as(buffer := BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


@contextmanager
def open_desk(folder, **settings):
    desk = Desk(folder, **settings)
    with closing(desk.database):
        yield desk


class Desk:
    def __init__(self, folder, **settings):
        self.config, self._settings = folder / "pulmonode.yaml", {"destinations": {"pacs": NOWHERE}}
        self.configure(**settings)
        self.data = DataFolder(self.settings.data_dir)
        self.spool = Spool(self.data)
        self.database = Database.of(self.settings)
        # Closing it gives up the node's claim. It connects again when it is used.
        with self.data.claim(), closing(self.database):
            take_up(self.data, self.database)
        self.history = History(self.data, self.database)
        self._couriers = {}

    def configure(self, **settings):
        self._settings |= settings
        self.config.write_text(yaml.safe_dump(self._settings))
        self.settings, self._couriers = load_settings(self.config), {}

    def images(self, series, numbers=(1, 2), patient="P1", issuer="", name="Ames^Ida"):
        """Put images in the spool, and return the names of all that it holds of the series."""
        self.spool.prepare(series)
        for number in numbers:
            content = encoded(
                uid.CTImageStorage,
                f"{series[:40].rstrip('.')}.{number}",
                PatientID=patient,
                IssuerOfPatientID=issuer,
                PatientName=name,
                PatientBirthDate="19500101",
            )
            with self.spool.draft(b"") as draft:
                draft.instance_uid = f"{series[:40].rstrip('.')}.{number}"
                draft.write(memoryview(content))
                self.spool.store(series, draft)
        return [path.name for path in self.spool.files(series)]

    def add(self, state, series=None, *, numbers=(1, 2), patient="P1", issuer="", name="Ames^Ida", **columns):
        """A job with its images. One that is receiving does not know its patient yet."""
        series = series or uid.generate_uid(None)
        files = self.images(series, numbers, patient, issuer, name)
        known = {"study_uid": series, "sender": "CT", "called": "NODE", "received_at": time.time()}
        if state != "receiving":
            key = patient_key(patient, name, "19500101")
            known |= {"files": files, "patient_id": patient, "issuer": issuer, "patient_key": key}
            known["profile"] = "default"
        with self.database.writing() as session:
            job = Job(series_uid=series, destinations=list(self.settings.destinations), **known | columns)
            job.move(JobState(state), "As the test has it.")
            session.add(job)
        return job.id

    def analysed(self, series=None, *, result=None, notice=False, **more):
        """A job whose result, or whose "Not analysed" picture, has just been made."""
        job_id, result = (
            self.add("refused" if notice else "analysing", series, **more),
            result or uid.generate_uid(None),
        )
        with self.job(job_id) as (session, job):
            made = self.data.scratch / result
            made.mkdir()
            job.objects = []
            for number, kind in enumerate(["not_analysed"] if notice else ["anatomy_seg", "summary_sr"], 1):
                names = {"sop_class_uid": CLASSES[kind], "sop_instance_uid": f"{result}.{number}"}
                (made / f"{kind}.dcm").write_bytes(encoded(*names.values(), PatientID=job.patient_id))
                job.objects = [*job.objects, {"kind": kind, "file": f"{kind}.dcm", **names}]
            if not notice:
                (made / "findings.json").write_text(f'{{"patient": "{job.patient_id}"}}')
            self.data.keep_result(made, result)
            shutil.rmtree(made, ignore_errors=True)
            setattr(job, "notice_uid" if notice else "result_uid", result)
            plan_deliveries(session, job, self.settings, job.destinations)
        return job_id

    def delivered(self, series=None, **more):
        job_id = self.analysed(series, **more)
        with self.job(job_id) as (_, job):
            for delivery in job.deliveries:
                for row in (delivery, *delivery.transfers):
                    row.state = "delivered"
            if job.deliveries and job.result_uid:
                job.move(JobState.DELIVERED, "As the test has it.")
        return job_id

    @contextmanager
    def job(self, job_id):
        with self.database.writing() as session:
            yield session, session.get_one(Job, job_id)

    def send(self, name="pacs"):
        """One attempt, as the sweep would start it. False if nothing is due."""
        with self.database.writing() as session:
            if not (delivery := next_delivery(session, name)):
                return False
            delivery.workflow_id = workflow_id = uid.generate_uid(None)
        courier = self._couriers.setdefault(name, Courier(name, self.settings, self.database))
        courier.attempt(delivery.id, workflow_id)
        return True

    def tidy(self, days_later):
        for _ in Housekeeping(self.settings, self.database).round(time.time() + days_later * DAY):
            pass

    def show(self, job_id):
        return self.history.details(job_id)

    def states(self):
        return {job["id"]: job["state"] for job in self.history.newest(None)}

    def has_images(self, job_id):
        return bool(self.spool.files(self.show(job_id)["series_uid"]))

    def result_files(self):
        return sorted(path.name for path in self.data.results.glob("*/*"))
