"""What the analysis of a job is given."""

from pathlib import Path

from sqlalchemy.orm import Session

from pulmonode.config.settings import Settings
from pulmonode.node.data_folder import DataFolder
from pulmonode.node.earlier import patients_history, studys_results
from pulmonode.node.messages import Request
from pulmonode.node.spool import Spool
from pulmonode.node.tables import Job


def request_for(session: Session, job: Job, settings: Settings, out: Path) -> tuple[Request, list[str]]:
    """The request, and the UIDs of the results from earlier studies that it holds."""
    data = DataFolder(settings.data_dir)
    spool = Spool(data)
    history = patients_history(session, job, spool)
    request = Request(
        files=[spool.folder(job.series_uid) / name for name in job.files],
        out=out,
        profile=str(job.profile),
        earlier=[data.results / uid for uid in (*studys_results(session, job), *history)],
        wanted=[settings.options_of(name) for name in job.destinations],
    )
    return request, history
