"""The pages that list things: jobs, destinations and the audit trail. None reads more than it shows."""

import time
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import func, select

from pulmonode.node.admin.health import PROBLEMS
from pulmonode.node.admin.history import States, matching
from pulmonode.node.admin.queues import destination_queues
from pulmonode.node.status.site import LoggedIn, Visit
from pulmonode.node.store.audit import REFUSALS, Act, name_jobs
from pulmonode.node.store.tables import FINAL_STATES, UNFINISHED_STATES, Job, JobState
from pulmonode.node.workers.roster import roster

PAGE = 50
MOST_COUNTED = 1000
LONGEST_SEARCH = 200
LARGEST_NUMBER = 2**31 - 1
VIEWS: dict[str, States | None] = {
    "all": None,
    "queue": tuple(state for state in UNFINISHED_STATES if state is not JobState.HELD),
    "held": JobState.HELD,
    **{state.value: state for state in reversed(FINAL_STATES)},
}
_COUNTED = ("queue", "held", "failed")

Number = Annotated[int | None, Query(ge=1, le=LARGEST_NUMBER)]

router = APIRouter()


@dataclass(frozen=True)
class Selection:
    """Which jobs are meant. `key` stands for `search` in URLs."""

    view: str
    key: str
    search: str | None

    @property
    def state(self) -> States | None:
        return VIEWS[self.view]

    def url(self, path: str = "/", **changes: object) -> str:
        query = {"view": self.view, "search": self.key} | changes
        given = urlencode({name: value for name, value in query.items() if value and value != "all"})
        return f"{path}?{given}" if given else path


def _selection(visit: LoggedIn, view: str = "all", search: str = "") -> Selection:
    if view not in VIEWS:
        raise HTTPException(404, "There is no such list.")
    if search and search not in visit.login.searches:
        raise HTTPException(410, "This search is from an earlier login. Search again.")
    return Selection(view, search, visit.login.searches.get(search))


Selected = Annotated[Selection, Depends(_selection)]


@router.get("/")
def jobs(visit: LoggedIn, selection: Selected, before: Number = None) -> Response:
    history = visit.site.history
    found = history.newest(PAGE + 1, selection.state, selection.search, before)
    shown = found[:PAGE]
    if shown:
        visit.record(Act.LISTED, detail=name_jobs(job["id"] for job in shown))
    return visit.page(
        "jobs",
        jobs=shown,
        selection=selection,
        counts=dict.fromkeys(VIEWS, "") | ({} if selection.search else _counts(visit)),
        older=len(found) > PAGE and selection.url(before=shown[-1]["id"]),
        newest=before and selection.url(),
        problems=visit.request.app.state.health.problems(),
    )


def _counts(visit: Visit) -> dict[str, str]:
    counts = {}
    with visit.site.history.database.reading() as session:
        for view in _COUNTED:
            some = select(Job.id).where(*matching(VIEWS[view])).limit(MOST_COUNTED).subquery()
            count = session.scalar(select(func.count()).select_from(some))
            counts[view] = f"{MOST_COUNTED - 1}+" if count == MOST_COUNTED else str(count or "")
    return counts


@router.post("/search")
def search(visit: LoggedIn) -> Response:
    text = visit.form.get("text", "").strip()[:LONGEST_SEARCH]
    return RedirectResponse(Selection("all", text and visit.login.keep_search(text), text).url(), 303)


@router.get("/destinations")
def destinations(visit: LoggedIn) -> Response:
    settings = visit.site.settings
    with visit.site.history.database.reading() as session:
        queues, workers = destination_queues(session, settings.destinations), roster(session)
    return visit.page(
        "destinations",
        queues=queues,
        workers=workers if settings.database else None,
        destinations=settings.destinations,
        checks=visit.request.app.state.health.check(),
        problems=PROBLEMS,
        now=time.time(),
    )


@router.get("/audit")
def audit_trail(
    visit: LoggedIn, act: str = "", who: str = "", job: Number = None, before: Number = None
) -> Response:
    if (act and act not in list(Act)) or not who.isprintable():
        raise HTTPException(404, "There is no such list.")
    found = visit.site.history.audit_entries(PAGE + 1, act=act, who=who, job_id=job, before=before)
    visit.record(Act.READ_AUDIT)
    filters = {name: value for name, value in {"act": act, "who": who, "job": job}.items() if value}
    return visit.page(
        "audit",
        entries=found[:PAGE],
        acts=list(Act),
        refusals=REFUSALS,
        filters=filters,
        older=len(found) > PAGE and f"/audit?{urlencode(filters | {'before': found[PAGE - 1]['id']})}",
        newest=before and f"/audit?{urlencode(filters)}",
    )
