"""The listed jobs, or their measurements, as CSV."""

import csv
import io
import threading
from collections.abc import Iterable, Iterator
from datetime import date

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse, StreamingResponse
from sqlalchemy import select

from pulmonode.dicom_io.succession import FINDINGS_FILE
from pulmonode.errors import SettingsError, UnfitInput
from pulmonode.node.admin.export import result_folders
from pulmonode.node.admin.history import History, matching
from pulmonode.node.status.lists import Selected, Selection
from pulmonode.node.status.site import LoggedIn, Visit
from pulmonode.node.store.audit import Act, name_jobs
from pulmonode.node.store.tables import Job
from pulmonode.tables.ids import Key
from pulmonode.tables.write import as_csv, escape

MOST_RESULTS = 1000
"""The table is built in the node's own memory, so a larger cohort is for the command."""
BATCH = 500
JOB_COLUMNS = (
    *("id", "received_at", "changed_at", "state", "reason", "sender", "called", "profile", "images"),
    *("patient_name", "patient_id", "issuer", "accession_number", "studied_at", "description"),
    *("study_uid", "series_uid", "result_uid", "superseded_by"),
)

router = APIRouter()
_one_at_a_time = threading.Lock()


@router.get("/export")
def choose(visit: LoggedIn, selection: Selected) -> Response:
    return visit.page("export", selection=selection, most_results=MOST_RESULTS)


@router.post("/export/jobs")
def jobs(visit: LoggedIn, selection: Selected) -> Response:
    history = visit.site.history
    with history.database.reading() as session:
        found = select(Job.id).where(*matching(selection.state, selection.search))
        which = name_jobs(session.scalars(found)) if selection.search else f"the list '{selection.view}'"
    visit.record(Act.EXPORTED, detail=f"job list with identifiers: {which}")
    return _download("jobs", _job_lines(history, selection))


def _job_lines(history: History, selection: Selection) -> Iterator[str]:
    # By this mark Excel knows UTF-8.
    yield "\ufeff" + _lines([JOB_COLUMNS])
    before = None
    while batch := history.newest(BATCH, selection.state, selection.search, before):
        yield _lines([job[column] for column in JOB_COLUMNS] for job in batch)
        before = batch[-1]["id"]


def _lines(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(
        [escape(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue()


@router.post("/export/measurements")
def measurements(visit: LoggedIn, selection: Selected) -> Response:
    try:
        with _one_at_a_time:
            return _download("measurements", [_measurements(visit, selection)])
    except (SettingsError, UnfitInput) as why:
        visit.login.messages = [(False, str(why))]
        return RedirectResponse(selection.url("/export"), 303)


def _measurements(visit: Visit, selection: Selection) -> str:
    # It brings in pandas, which a node otherwise does without.
    from pulmonode.tables.export import export_table

    with visit.site.history.database.reading() as session:
        found = select(Job.result_uid, Job.id).where(*matching(selection.state, selection.search))
        job_of = dict(session.execute(found.order_by(Job.id.desc())).all())
    folders = [folder for folder in result_folders(visit.site.settings) if folder.name in job_of]
    if len(folders) > MOST_RESULTS:
        raise SettingsError(
            f"These jobs have over {MOST_RESULTS:,} results. Use `pulmonode export` for them."
        )
    key = None if "identifiers" in visit.form else _key()
    frame, notes = export_table([folder / FINDINGS_FILE for folder in folders], key=key)
    which = name_jobs({job_of[folder.name] for folder in folders})
    visit.record(Act.EXPORTED, detail=f"measurements with {'pseudonyms' if key else 'identifiers'}: {which}")
    visit.login.messages = [(True, f"About the export: {note}") for note in notes]
    return as_csv(frame)


def _key() -> Key:
    try:
        return Key.load(create=True)
    except OSError as error:
        raise SettingsError(
            f"The pseudonyms' key cannot be kept at {error.filename}: {error.strerror}. "
            "Start the node with PULMONODE_KEY_FILE naming a file that it may write."
        ) from None


def _download(name: str, pieces: Iterable[str]) -> Response:
    disposition = f'attachment; filename="pulmonode-{name}-{date.today()}.csv"'
    return StreamingResponse(pieces, media_type="text/csv", headers={"Content-Disposition": disposition})
