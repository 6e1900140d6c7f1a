"""One job's page, its pictures, and what can be done to it."""

import time
from collections import Counter, defaultdict
from pathlib import Path as FilePath
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Path, Response
from fastapi.responses import RedirectResponse
from sqlalchemy.orm import Session

from pulmonode.errors import SettingsError
from pulmonode.node.admin import actions
from pulmonode.node.status.lists import LARGEST_NUMBER
from pulmonode.node.status.results import as_png, read_report
from pulmonode.node.status.site import LoggedIn, Visit
from pulmonode.node.store.audit import Act
from pulmonode.node.store.tables import FINAL_STATES, Job, JobState

RELOAD_SECONDS, LIVELY_SECONDS = 3, 300
"""The page of an unfinished job reloads this often, until nothing has happened for that long."""

Number = Annotated[int, Path(ge=1, le=LARGEST_NUMBER)]

router = APIRouter()


def _get(session: Session, job_id: int) -> Job:
    if job := session.get(Job, job_id):
        return job
    raise HTTPException(404, f"There is no job {job_id}. It may have expired, or been purged.")


def _doubt(session: Session, job: Job) -> str:
    """Why its numbers must not be relied on, if so."""
    try:
        actions.require_current(session, job)
    except actions.NotPossible as why:
        return str(why)
    return ""


def _pictures(visit: Visit, job: Job) -> list[FilePath]:
    folder = visit.site.history.data.results / str(job.folder_uid)
    paths = [folder / made["file"] for made in job.objects if made["kind"] in ("pictures", "not_analysed")]
    return [path for path in paths if path.exists()]


@router.get("/jobs/{job_id}")
def show(visit: LoggedIn, job_id: Number) -> Response:
    history = visit.site.history
    with history.database.reading() as session:
        job = _get(session, job_id)
        details, pictures, can_cancel = (
            history.details(job_id),
            _pictures(visit, job),
            actions.is_cancellable(job),
        )
        doubt = _doubt(session, job)
    visit.record(Act.VIEWED, job_id)
    objects: dict[str, Counter] = defaultdict(Counter)
    for sent in details["objects"]:
        objects[sent["destination"]][sent["kind"], sent["state"], sent["reason"]] += 1
    has_objects = bool(job.folder_uid) and not (job.results_expired or details["held"])
    offers = {
        "release": not doubt and details["held"],
        "retry": not doubt and job.state in actions.RETRYABLE,
        "resend": not doubt and has_objects and job.state in (*FINAL_STATES, JobState.DELIVERING),
        "cancel": can_cancel,
    }
    is_lively = (
        job.state not in (*FINAL_STATES, JobState.HELD) and time.time() - job.changed_at < LIVELY_SECONDS
    )
    return visit.page(
        "job",
        reload_seconds=RELOAD_SECONDS if is_lively else None,
        job=details,
        doubt=doubt,
        pictures=len(pictures),
        report=read_report(history.data.results / job.result_uid) if job.result_uid else None,
        objects=objects,
        offers=offers,
        destinations=list(visit.site.settings.destinations),
    )


@router.get("/jobs/{job_id}/pictures/{number}")
def picture(visit: LoggedIn, job_id: Number, number: Number) -> Response:
    with visit.site.history.database.reading() as session:
        paths = _pictures(visit, _get(session, job_id))
    if number > len(paths):
        raise HTTPException(404, f"Job {job_id} has no such picture, or it has expired.")
    visit.record(Act.VIEWED, job_id)
    return Response(as_png(paths[number - 1]), media_type="image/png")


@router.post("/jobs/{job_id}/{action}")
def act(visit: LoggedIn, job_id: Number, action: Literal["retry", "resend", "release", "cancel"]) -> Response:
    settings, by = visit.site.settings, visit.actor
    try:
        with visit.site.history.database.writing() as session:
            job = _get(session, job_id)
            match action:
                case "retry":
                    actions.retry(session, job, settings, by=by)
                case "resend":
                    actions.resend(session, job, settings, by=by, to=visit.form.get("to") or None)
                case "release":
                    actions.release(session, job, by=by)
                case "cancel":
                    actions.cancel(session, job, by=by)
        done = {"retry": "tried again", "resend": "sent again", "release": "released", "cancel": "cancelled"}
        visit.login.messages = [(True, f"Job {job_id} is {done[action]}.")]
    except SettingsError as why:
        visit.login.messages = [(False, str(why))]
    return RedirectResponse(f"/jobs/{job_id}", 303)
