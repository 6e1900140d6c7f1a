"""What the analysis of a job is given."""

from pathlib import Path

from sqlalchemy.orm import Session

from pulmonode.config.settings import Settings
from pulmonode.node.routing.earlier import patients_history, studys_results
from pulmonode.node.routing.standing import digest_of, predecessors
from pulmonode.node.store.data_folder import DataFolder
from pulmonode.node.store.spool import Spool
from pulmonode.node.store.tables import Job
from pulmonode.node.work.messages import Request, Standing


def request_for(session: Session, job: Job, settings: Settings, out: Path) -> tuple[Request, list[str]]:
    """The request, and the UIDs of the results from earlier studies that it holds."""
    data = DataFolder(settings.data_dir)
    spool = Spool(data)
    history = patients_history(session, job, spool)

    def files(of: Job) -> list[Path]:
        return [spool.folder(of.series_uid) / name for name in of.files]

    def earlier(of: Job) -> list[Path]:
        return [data.results / uid for uid in (*studys_results(session, of), *history)]

    standing = None
    if before := predecessors(session, job):
        standing = Standing(digest=digest_of(before[-1]))
        first = next(each for each in before if digest_of(each).content_uid == standing.digest.content_uid)
        if (first.series_uid, first.identity) == (job.series_uid, job.identity):
            standing.files, standing.earlier = files(first), earlier(first)
    request = Request(
        files=files(job),
        out=out,
        profile=str(job.profile),
        earlier=earlier(job),
        wanted=[settings.options_of(name) for name in job.destinations],
        standing=standing,
    )
    return request, history
