"""Which of the node's results belong in an export."""

from pathlib import Path

from sqlalchemy import select

from pulmonode.config.settings import Settings
from pulmonode.node.admin.history import History
from pulmonode.node.routing.earlier import is_withdrawal
from pulmonode.node.store.tables import FINAL_STATES, Job, JobState

_RELEASED = (JobState.DELIVERING, *FINAL_STATES)


def result_folders(settings: Settings) -> list[Path]:
    """The oldest first. The job table decides, since a folder may be of a scan that was only half sent.

    A result that was superseded is left out, and so is one whose series was refused later, as when its images
    turned out to be of two patients.
    """
    history = History.of(settings)
    query = select(Job.series_uid, Job.state, Job.reason, Job.result_uid, Job.superseded_by).order_by(Job.id)
    folders: dict[str, list[Path]] = {}
    with history.database.reading() as session:
        rows = session.execute(query).all()
    # A repeat of a result that is held for review names it too.
    withheld = {None} | {row.result_uid for row in rows if row.state is JobState.HELD}
    for series_uid, state, reason, result_uid, superseded_by in rows:
        if is_withdrawal(state, reason):
            folders.pop(series_uid, None)
        elif result_uid not in withheld and not superseded_by and state in _RELEASED:
            folders.setdefault(series_uid, []).append(history.data.results / str(result_uid))
    return [folder for of_series in folders.values() for folder in of_series]
