"""A whole round trip in one process, over real sockets on loopback: a scanner, the node and an archive."""

import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

from pydicom import Dataset, dcmread
from pydicom.filereader import read_file_meta_info
from pydicom.uid import ExplicitVRLittleEndian
from pynetdicom import AE, AllStoragePresentationContexts, evt
from pynetdicom.events import Event
from sqlalchemy import select

from pulmonode.config.peers import Peer
from pulmonode.config.settings import Settings
from pulmonode.dicom_io.errors import unfit_if_damaged
from pulmonode.errors import TryLater, UnfitInput
from pulmonode.node.admin.history import History
from pulmonode.node.delivery.outlets.interface import Verdict
from pulmonode.node.delivery.sender import Sender
from pulmonode.node.service import running
from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.database import Database
from pulmonode.node.store.tables import FINAL_STATES, Delivery, Job, JobState, SendState
from pulmonode.node.wire import protocol, sockets
from pulmonode.node.work.outcomes import LATER
from pulmonode.progress import Progress

LOOPBACK = "127.0.0.1"
WARM_UP = "start the node"


@dataclass(frozen=True)
class RoundTrip:
    jobs: list[dict]
    """As `History.details` gives them, the oldest first."""
    received: dict[str, bytes]
    """The archive's files by SOP Instance UID."""
    unsent: list[str]
    """Why the node did not take a file."""

    def dataset(self, uid: str) -> Dataset:
        return dcmread(BytesIO(self.received[uid]))


def round_trip(files: Sequence[Path], data_dir: Path, profile: str, progress: Progress) -> RoundTrip:
    received: dict[str, bytes] = {}

    def analysis_progress(stage: str, done: int, total: int) -> None:
        progress(WARM_UP, 1, 1)
        progress(stage, done, total)

    progress(WARM_UP, 0, 1)
    with _archive(received) as archive_port:
        settings = Settings.model_validate(
            {
                "listener": {"port": _free_port()},
                "destinations": {"archive": {"ae_title": "ARCHIVE", "host": LOOPBACK, "port": archive_port}},
                "data_dir": data_dir,
                "profile": profile,
                "series": {"quiet_seconds": 0.5},
            }
        )
        with running(settings, progress=analysis_progress) as database:
            unsent = _send(files, settings, progress)
            _wait_for_jobs(database)
            history = History(DataFolder(data_dir), database)
            jobs = [history.details(job["id"]) for job in reversed(history.newest(None))]
    return RoundTrip(jobs, received, unsent)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return probe.getsockname()[1]


@contextmanager
def _archive(received: dict[str, bytes]) -> Iterator[int]:
    def store(event: Event) -> int:
        received[str(event.file_meta.MediaStorageSOPInstanceUID)] = event.encoded_dataset()
        return protocol.SUCCESS

    entity = AE("ARCHIVE")
    entity.maximum_pdu_size = sockets.MAX_PDU_BYTES
    for context in AllStoragePresentationContexts:
        entity.add_supported_context(str(context.abstract_syntax), ExplicitVRLittleEndian)
    handlers: list = [(evt.EVT_CONN_OPEN, sockets.tune), (evt.EVT_C_STORE, store)]
    server = entity.start_server((LOOPBACK, 0), block=False, evt_handlers=handlers)
    assert server is not None
    try:
        yield server.server_address[1]
    finally:
        entity.shutdown()


def _send(files: Sequence[Path], settings: Settings, progress: Progress) -> list[str]:
    """Send each file in the transfer syntax that it has. Returns the causes of any that were not taken."""
    unsent: list[str] = []
    batches: dict[tuple[str, str], list[Path]] = {}
    for path in files:
        try:
            with unfit_if_damaged(path.name):
                meta = read_file_meta_info(path)
                batches.setdefault((meta.MediaStorageSOPClassUID, meta.TransferSyntaxUID), []).append(path)
        except UnfitInput as cause:
            unsent.append(str(cause))
    node = Peer(ae_title=settings.listener.ae_title, host=LOOPBACK, port=settings.listener.port)
    done, total = 0, sum(map(len, batches.values()))
    progress("send", done, total)
    for (sop_class, syntax), batch in batches.items():
        with Sender(settings, node).link([sop_class], [syntax]) as link:
            for path in batch:
                try:
                    with unfit_if_damaged(path.name):
                        answer = link.store(path, sop_class)
                    if answer.verdict is not Verdict.STORED:
                        unsent.append(f"{path.name}: the node {answer.reason}.")
                except UnfitInput as cause:
                    unsent.append(str(cause))
                done += 1
                progress("send", done, total)
    return unsent


def _wait_for_jobs(database: Database) -> None:
    while True:
        with database.reading() as session:
            unfinished = session.scalars(select(Job).where(Job.state.not_in(FINAL_STATES))).all()
            # A refused job may still be sending its notice.
            sending = session.scalar(select(Delivery).filter_by(state=SendState.PENDING).limit(1))
        if not (unfinished or sending):
            return
        for job in unfinished:
            # The node would try again for as long as it takes, but somebody is watching.
            if job.state is JobState.QUEUED and job.due_at > time.time():
                raise TryLater(job.reason.removesuffix(LATER))
        time.sleep(0.1)
