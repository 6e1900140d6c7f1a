"""Delivery by STOW-RS, against a server whose answers are scripted."""

import base64
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydicom.uid import SegmentationStorage

from pulmonode.errors import SettingsError, TryLater
from pulmonode.node.delivery.outlets import outlet_of
from pulmonode.node.delivery.planning import MAX_REFUSALS
from tests.certificates import Authority
from tests.node.desk import open_desk
from tests.node.web_peers import JSON, WebServer, report
from tests.peers import free_port, wait_for

NO_WAIT = {"first_retry_seconds": 1e-6, "longest_retry_seconds": 1e-6}
XML = """<NativeDicomModel><DicomAttribute tag="00081199" vr="SQ" keyword="ReferencedSOPSequence">
<Item number="1"><DicomAttribute tag="00081155" vr="UI" keyword="ReferencedSOPInstanceUID">
<Value number="1">1.2.1</Value></DicomAttribute></Item></DicomAttribute></NativeDicomModel>"""


@pytest.fixture
def server():
    with WebServer() as server:
        yield server


@pytest.fixture
def desk(tmp_path, server):
    with open_desk(tmp_path, destinations={"pacs": {"url": server.url}}, delivery=NO_WAIT) as desk:
        desk.analysed(result="1.2")
        yield desk


def send(desk, **destination):
    if destination:
        desk.configure(destinations={"pacs": destination})
    desk.send()
    return desk.show(1)


def test_each_object_is_posted_as_it_is_on_disk_and_so_again_on_a_retry(desk, server):
    stores, server.answer = server.answer, lambda _: (503, {}, "")
    assert "HTTP 503" in send(desk)["reason"]
    server.answer = stores
    assert send(desk)["state"] == "delivered"
    seg, sr = ((desk.data.results / f"1.2/{kind}.dcm").read_bytes() for kind in ("anatomy_seg", "summary_sr"))
    assert [request.file for request in server.requests] == [seg, seg, sr]
    assert {(each.path, each.headers["Host"]) for each in server.requests} == {
        ("/dicom-web/studies", f"127.0.0.1:{server.port}")
    }


@pytest.mark.parametrize(
    ("status", "media_type", "body", "end", "words"),
    [
        (200, f"{JSON}; charset=utf-8", report("1.2.1"), "delivered", ""),
        (200, "application/dicom+xml", XML, "delivered", ""),
        (202, JSON, report("1.2.1", warning=0xB000), "delivered", "warning 0xB000"),
        (409, JSON, report("1.2.1", failure=0x0111), "delivered", "0x0111"),
        (200, JSON, report("1.2.1", failure=0xA900), "failed", "0xA900"),
        (409, JSON, report("1.2.1", failure=0xC000), "pending", "0xC000"),
        (202, JSON, report("1.2.1", failure=0x0122), "failed", "0x0122"),
        (409, JSON, report("1.2.1", failure=0xB000), "failed", "listed it as failed"),
        (409, "text/plain", "Ames^Ida exists", "failed", "HTTP 409"),
        (413, "text/html", "", "failed", "HTTP 413"),
        (200, JSON, report("9.9"), "failed", "did not list it as stored"),
        (409, JSON, report("1.2.1", failure=0xA700), "pending", "0xA700"),
        (500, "text/plain", "Ames^Ida", "pending", "HTTP 500"),
        (429, "text/plain", "", "pending", "HTTP 429"),
        (401, JSON, "{}", "pending", "check `user`"),
        (404, "text/html", "", "pending", "check `url`"),
        (200, "text/html", "<p>Please log in", "pending", "not as a STOW-RS service"),
        (200, "application/json", '{"status": "ok"}', "pending", "not as a STOW-RS service"),
        (200, JSON, "", "pending", "not as a STOW-RS service"),
        pytest.param(200, JSON, " " * 2**21, "pending", "more than", id="endless"),
    ],
)
def test_what_an_answer_means(desk, server, status, media_type, body, end, words):
    desk.configure(destinations={"pacs": {"url": server.url, "objects": ["anatomy_seg"]}})
    job = desk.analysed(result="1.3")
    with desk.job(1) as (session, other):
        session.delete(other)
    server.answer = lambda _: (status, {"Content-Type": media_type}, body.replace("1.2.1", "1.3.1"))
    for _ in range(MAX_REFUSALS):
        desk.send()
    [sent] = desk.show(job)["objects"]
    assert (sent["state"], words in sent["reason"], "Ames" in sent["reason"]) == (end, True, False), sent


def test_an_object_on_which_the_server_hangs_up_holds_up_no_other(desk, server):
    stores = server.answer
    server.answer = lambda request: None if request.uid == "1.2.1" else stores(request)
    assert [sent["state"] for sent in send(desk)["objects"]] == ["pending", "delivered"]


def test_a_server_that_is_down_is_an_outage(desk):
    assert "cannot be reached; retrying" in send(desk, url=f"http://127.0.0.1:{free_port()}")["reason"]


@pytest.mark.parametrize("status", [302, 307])
def test_nothing_follows_a_redirect_or_a_proxy_variable(desk, server, monkeypatch, status):
    with WebServer() as elsewhere:
        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{elsewhere.port}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        server.answer = lambda _: (status, {"Location": elsewhere.url}, "")
        assert "redirect" in send(desk)["reason"]
    assert (len(server.requests), elsewhere.requests) == (1, [])


def test_a_password_comes_from_the_environment(desk, server, monkeypatch):
    monkeypatch.setenv("WEB_PASSWORD", "pä:ss")
    send(desk, url=server.url, user="node", password={"env": "WEB_PASSWORD"})
    assert (
        server.requests[0].headers["Authorization"]
        == f"Basic {base64.b64encode('node:pä:ss'.encode()).decode()}"
    )


def test_a_token_is_read_anew_and_one_that_is_gone_is_an_outage(desk, server, tmp_path):
    token = tmp_path / "token"
    desk.configure(destinations={"pacs": {"url": server.url, "token": {"file": "token"}}})
    with pytest.raises(SettingsError, match=r"destinations\.pacs\.token: .* cannot be read"):
        outlet_of("pacs", desk.settings)
    token.write_text("old\n")
    outlet = outlet_of("pacs", desk.settings)
    token.write_text("new\r\n")
    with outlet.link([]) as channel:
        channel.store(desk.data.results / "1.2/anatomy_seg.dcm", SegmentationStorage)
    assert server.requests[0].headers["Authorization"] == "Bearer new"
    token.write_text("two\nlines")
    with pytest.raises(TryLater, match="one line"), outlet.link([]):
        pass


def test_https_goes_only_to_a_trusted_server_and_shows_our_certificate(desk, tmp_path, monkeypatch):
    ours, theirs = Authority(tmp_path / "ours"), Authority(tmp_path / "theirs", "Other")
    node = ours.issue("node").as_client
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(ours.certificate))
    with WebServer(ours.issue("web", hosts=["web.example.org"]).server_context()) as server:
        named = node | {"server_name": "web.example.org"}
        for tls in (None, node, named | {"ca": str(theirs.certificate)}):
            assert "certificate that we do not trust" in send(desk, url=server.url, tls=tls)["reason"]
        anonymous = {key: named[key] for key in ("ca", "server_name")}
        assert (send(desk, url=server.url, tls=anonymous)["state"], server.requests) == ("delivering", [])
        assert send(desk, url=server.url, tls=named)["state"] == "delivered"


def test_a_silent_server_is_left_after_the_timeout_or_as_soon_as_the_node_stops(desk, server):
    go_on = threading.Event()
    server.answer = lambda _: go_on.wait(60) and None
    outlet = outlet_of("pacs", desk.settings)
    with ThreadPoolExecutor() as pool, outlet.link([]) as channel:
        sending = pool.submit(channel.store, desk.data.results / "1.2/anatomy_seg.dcm", SegmentationStorage)
        wait_for(lambda: server.requests, "the request", 30)
        outlet.hang_up()
        assert "the node stopped" in str(sending.exception(30))
    desk.configure(delivery={"timeout_seconds": 0.2})
    assert "no answer within 0.2 seconds" in send(desk)["reason"]
    go_on.set()


@pytest.mark.parametrize(
    ("status", "media_type", "passes"),
    [(200, JSON, True), (204, "", True), (200, "text/html", False), (401, "", False), (404, "", False)],
)
def test_the_probe_tells_a_dicomweb_service_from_others(desk, server, status, media_type, passes):
    server.answer = lambda _: (status, {"Content-Type": media_type}, "")
    assert [passed for passed, _ in outlet_of("pacs", desk.settings).probe()] == [passes]
