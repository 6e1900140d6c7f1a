"""Logging in and out."""

import re

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from pulmonode.node.status.logins import TooManyGuesses
from pulmonode.node.status.site import Admitted, Form, LoggedIn, Site
from pulmonode.node.store import audit
from pulmonode.node.store.audit import Act, Actor

MARK_SECONDS = 365 * 86_400

router = APIRouter()


def login_form(site: Site, status_code: int, *, then: str = "/", problem: str = "") -> Response:
    response = site.render("login", status_code, then=_own_page(then), problem=problem)
    if status_code == 401:
        # RFC 9110 15.5.2 asks for a scheme. With one that it does not know, a browser shows the page.
        response.headers["WWW-Authenticate"] = "Form"
    return response


def _own_page(path: str) -> str:
    return path if re.fullmatch(r"/(jobs/[0-9]{1,10}|destinations|audit|export)", path) else "/"


@router.get("/login")
def ask(site: Admitted) -> Response:
    site.hashes()
    return login_form(site, 200)


@router.post("/login")
def log_in(site: Admitted, form: Form, request: Request) -> Response:
    hashes, address, then = site.hashes(), site.address_of(request), form.get("then", "/")
    user, mark = (
        form.get("user", "").strip().lower(),
        request.cookies.get(site.cookie(request, "browser")[0], ""),
    )
    # What is no user's name may be a password in the wrong field.
    actor = Actor(user if user in hashes else "", address)
    try:
        login = site.logins.log_in(user, form.get("password", ""), hashes, address=address, mark=mark)
    except TooManyGuesses as limit:
        site.refusals.add(Act.LOGIN_FAILED, actor, "too many tries")
        problem = f"There were too many wrong passwords. Try again in {limit.seconds} s."
        response = login_form(site, 429, then=then, problem=problem)
        response.headers["Retry-After"] = str(limit.seconds)
        return response
    if not login:
        site.refusals.add(Act.LOGIN_FAILED, actor, "wrong password" if actor.name else "unknown user")
        return login_form(site, 401, then=then, problem="The user or the password is wrong.")
    with site.history.database.writing() as session:
        audit.record(session, Act.LOGGED_IN, actor)
    response = RedirectResponse(_own_page(then), 303)
    for purpose, value, seconds in (
        ("login", login.cookie, None),
        ("browser", site.logins.mark(user), MARK_SECONDS),
    ):
        name, is_secure = site.cookie(request, purpose)
        response.set_cookie(name, value, seconds, secure=is_secure, httponly=True, samesite="strict")
    return response


@router.post("/logout")
def log_out(visit: LoggedIn) -> Response:
    visit.site.logins.log_out(visit.login)
    with visit.site.history.database.writing() as session:
        audit.record(session, Act.LOGGED_OUT, visit.actor)
    response = RedirectResponse("/login", 303)
    name, is_secure = visit.site.cookie(visit.request, "login")
    response.delete_cookie(name, secure=is_secure, httponly=True, samesite="strict")
    return response
