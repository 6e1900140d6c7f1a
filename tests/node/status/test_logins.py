"""Who gets the status page, and who does not."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from uvicorn.protocols.http import h11_impl

from pulmonode.config.status import StatusSettings
from pulmonode.errors import SettingsError
from pulmonode.node.status import exports, job, lists, logins, server
from pulmonode.node.status.logins import Logins, TooManyGuesses
from tests.certificates import Authority
from tests.node.page import HASHES, PASSWORD, Caller, listed, open_page
from tests.node.planted import VALID, leaks

GUARDED = [
    (method, route.path.format(job_id=1, number=1, action="retry"))
    for module in (lists, job, exports)
    for route in module.router.routes
    for method in route.methods
]


@pytest.fixture
def page(tmp_path):
    with open_page(tmp_path) as page:
        page.desk.add("failed", patient=VALID["PatientID"], patient_name=VALID["PatientName"])
        yield page


def test_every_request_without_login_is_refused_and_audited(page):
    stranger = page.stranger()
    answers = [stranger.request(method, f"{path}?who=Zebulon") for method, path in GUARDED]
    assert len(answers) >= 10
    assert {answer.status_code for answer in answers} == {401}
    assert leaks("".join(answer.text for answer in answers)) == []
    trail = page.trail()
    assert {(entry["act"], entry["address"]) for entry in trail} == {("request_refused", "127.0.0.1")}
    assert (trail[0]["detail"], sum(entry["times"] for entry in trail)) == ("GET /: no login", len(answers))
    assert (page.desk.states(), leaks(str(trail))) == ({1: "failed"}, [])


def test_logins_are_audited_and_a_logout_ends_one_on_the_node(page):
    caller = page.stranger()
    assert caller.log_in(password="wrong").status_code == caller.log_in(PASSWORD, "admin").status_code == 401
    page.trail()
    answer = caller.log_in(" Admin ")
    assert listed(answer) == [1]
    for cookie in answer.history[0].raw.headers.getlist("Set-Cookie"):
        assert {"HttpOnly", "SameSite=strict"} <= set(cookie.split("; "))
    thief = page.stranger()
    thief.cookies.update(caller.cookies)
    assert caller.submit("/logout").url == f"{page.url}/login"
    assert thief.get("/").status_code == 401
    assert [(entry["act"], entry["who"], entry["detail"]) for entry in page.trail()] == [
        ("login_failed", "admin", "wrong password"),
        ("login_failed", "", "unknown user"),
        ("logged_in", "admin", ""),
        ("listed", "admin", "jobs 1"),
        ("logged_out", "admin", ""),
        ("request_refused", "", "GET /: the login has ended"),
    ]


def test_another_site_can_neither_act_nor_read(page):
    admin = page.admin()
    form, login = {"token": admin.token}, {"user": "admin", "password": PASSWORD}
    answers = [
        admin.post("/jobs/1/retry"),
        admin.post("/jobs/1/retry", data={"token": "é"}),
        admin.post("/jobs/1/retry", data=form, headers={"Sec-Fetch-Site": "same-site"}),
        admin.post("/jobs/1/retry", data=form, headers={"Origin": "http://127.0.0.1:1"}),
        admin.post("/jobs/1/retry", data=form, headers={"Origin": "null"}),
        admin.post("/login", data=login, headers={"Sec-Fetch-Site": "cross-site"}),
        admin.get("/jobs/1/retry"),
        admin.get("/login", headers={"Host": "rebound.example"}),
        admin.get("/login", headers={"Host": "127.0.0.1.rebound.example"}),
        admin.post("/login", data={"user": "x" * 9000}),
    ]
    assert [answer.status_code for answer in answers] == [403] * 6 + [405, 421, 421, 413]
    assert page.desk.states() == {1: "failed"}
    for answer in (*answers, admin.get("/"), admin.get("/jobs/1")):
        assert answer.headers["Cache-Control"] == "no-store"
        assert re.match(
            "default-src 'none';.*frame-ancestors 'none'", answer.headers["Content-Security-Policy"]
        )


@pytest.mark.parametrize(("then", "path"), [("/jobs/1", "/jobs/1"), ("//elsewhere.example", "/")])
def test_a_login_leads_on_to_our_own_pages_only(page, then, path):
    form = {"user": "admin", "password": PASSWORD, "then": then}
    assert page.stranger().post("/login", data=form, allow_redirects=False).headers["Location"] == path


def test_without_a_password_only_health_and_metrics_answer_and_a_new_one_counts_at_once(tmp_path):
    with open_page(tmp_path, has_admin=False) as page:
        caller = page.stranger()
        codes = [caller.get(path).status_code for path in ("/", "/login", "/health", "/metrics")]
        assert (codes, caller.log_in(password="").status_code) == ([503, 503, 200, 200], 503)
        page.users.set_password("ida", PASSWORD)
        assert caller.log_in("ida").status_code == 200
        page.users.set_password("ida", PASSWORD)
        assert caller.get("/").status_code == 401
        page.users.path.write_text('{"format": 1, "users": {"ida": ""}}')
        assert caller.log_in("ida", "").status_code == 503


def test_the_admins_password_can_be_a_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("PAGE_PASSWORD", "short")
    with open_page(tmp_path, has_admin=False, status={"password": {"env": "PAGE_PASSWORD"}}) as page:
        assert page.stranger().log_in(password="short").status_code == 503
        monkeypatch.setenv("PAGE_PASSWORD", PASSWORD)
        assert page.admin().get("/").status_code == 200
        with pytest.raises(SettingsError, match=r"status\.password"):
            page.users.set_password("admin", PASSWORD)


def test_guesses_at_once_are_limited_but_not_in_the_admins_own_browser(page):
    admin = page.admin()
    admin.submit("/logout")
    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(lambda _: page.stranger().log_in(password="guess"), range(12)))
    assert sorted(answer.status_code for answer in answers) == [401] * 5 + [429] * 7
    assert admin.log_in().status_code == 200


class Clock:
    now = 1e9

    def __call__(self):
        return self.now


def test_guesses_from_many_addresses_share_a_limit_that_passes_by_itself():
    door = Logins(60, clock := Clock())
    for number in range(logins.OF_ALL.at_once):
        assert door.log_in("admin", "guess", HASHES, address=f"192.0.2.{number}", mark="") is None
    for mark in ("", door.mark("ida"), "a.é"):
        with pytest.raises(TooManyGuesses):
            door.log_in("admin", PASSWORD, HASHES, address="192.0.2.99", mark=mark)
    clock.now += logins.OF_ALL.seconds
    for _ in range(10):
        assert door.log_in("admin", PASSWORD, HASHES, address="192.0.2.99", mark="")


def test_a_login_ends_when_idle_though_its_page_reloads_and_at_last_though_it_is_used():
    door = Logins(3600, clock := Clock())
    idle, busy = (door.log_in("admin", PASSWORD, HASHES, address="::1", mark="") for _ in range(2))
    lives = []
    for _ in range(30):
        clock.now += 1800
        lives.append([bool(door.find(each.cookie, HASHES, is_use=each is busy)) for each in (idle, busy)])
    assert [sum(column) for column in zip(*lives, strict=True)] == [1, 23]


def test_it_leaves_loopback_only_with_tls_or_a_proxy():
    tls = {"certificate": "node.crt"}
    blocks = (
        {},
        {"proxy": "127.0.0.1"},
        {"proxy": "192.0.2.7"},
        {"tls": tls},
        {"tls": tls, "host": "192.0.2.1"},
    )
    hosts = [StatusSettings(**block).listen_host for block in blocks]
    assert hosts == ["127.0.0.1", "127.0.0.1", "0.0.0.0", "0.0.0.0", "192.0.2.1"]
    with pytest.raises(ValueError, match="`tls` or `proxy`"):
        StatusSettings(host="0.0.0.0")


def test_over_tls_the_cookies_are_for_https_alone(tmp_path):
    identity = Authority(tmp_path).issue("node")
    with open_page(tmp_path, status={"tls": identity.as_server}) as page:
        caller = page.stranger()
        caller.verify = str(identity.ca)
        assert (page.url[:6], caller.log_in().status_code) == ("https:", 200)
        assert [(cookie.name[:7], cookie.secure) for cookie in caller.cookies] == [("__Host-", True)] * 2


@pytest.mark.parametrize(("proxy", "address"), [("127.0.0.1", "192.0.2.5"), ("192.0.2.9", "127.0.0.1")])
def test_only_the_proxy_is_believed_about_the_callers_address(tmp_path, proxy, address):
    with open_page(tmp_path, status={"proxy": proxy, "names": "Lungs.example"}) as page:
        headers = {"Host": "lungs.example", "X-Forwarded-For": "192.0.2.66, 192.0.2.5"}
        answer = page.stranger().log_in(headers=headers, allow_redirects=False)
        assert [each.endswith("Secure") for each in answer.raw.headers.getlist("Set-Cookie")] == [True, True]
        assert [(entry["act"], entry["address"]) for entry in page.trail()] == [("logged_in", address)]


@pytest.mark.parametrize(("caller", "code"), [("192.0.2.9", 200), ("192.0.2.5", 403)])
def test_another_machine_that_goes_round_the_proxy_gets_only_the_health_check(
    tmp_path, monkeypatch, caller, code
):
    """The server is told that our connection over loopback comes from there."""
    monkeypatch.setattr(h11_impl, "get_remote_addr", lambda _: (caller, 50_000))
    with open_page(tmp_path, status={"proxy": "192.0.2.9"}) as page:
        stranger = page.stranger()
        stranger.headers["X-Forwarded-For"] = "192.0.2.9"
        assert (stranger.log_in().status_code, stranger.get("/health").status_code) == (code, 200)
        refused = [
            (each["address"], each["detail"]) for each in page.trail() if each["act"] == "request_refused"
        ]
    assert refused == [(caller, "POST /login: not through the proxy")] * (code == 403)


def test_two_nodes_without_a_port_do_not_clash_and_a_port_that_is_given_must_be_free(tmp_path, monkeypatch):
    for name in "abc":
        (tmp_path / name).mkdir()
    with open_page(tmp_path / "a", has_admin=False) as first:
        port = first.desk.settings.status.port
        monkeypatch.setattr(server, "USUAL_PORT", port)
        with open_page(tmp_path / "b", has_admin=False, status={"port": None}) as second:
            assert (second.url != first.url, Caller(second.url).get("/health").status_code) == (True, 200)
        with (
            pytest.raises(SettingsError, match="cannot listen"),
            open_page(tmp_path / "c", status={"port": port}),
        ):
            pass


def test_silent_connections_do_not_pile_up_or_keep_the_health_check_out(page):
    address = "127.0.0.1", page.desk.settings.status.port
    with ExitStack() as stack:
        silent = [
            stack.enter_context(socket.create_connection(address, 60))
            for _ in range(server.MAX_CONNECTIONS + 9)
        ]
        assert page.stranger().get("/health").status_code == 200
        assert [each.recv(1) for each in silent[:10]] == [b""] * 10
