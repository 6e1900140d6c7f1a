"""DICOM TLS in both directions, against DCMTK."""

import socket
import subprocess
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
from pydicom.uid import CTImageStorage

from pulmonode.errors import SettingsError
from pulmonode.node.delivery.courier import Courier
from pulmonode.node.receiving import server
from tests.certificates import Authority
from tests.needs import program, pulmonode
from tests.node.desk import NOWHERE, encoded, open_desk
from tests.node.doorway import opened, trail
from tests.peers import NO_DELAY, Receiver, free_port, storescu, wait_for


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    ours, other = (
        Authority(tmp_path_factory.mktemp("ours")),
        Authority(tmp_path_factory.mktemp("other"), "Other"),
    )
    return SimpleNamespace(
        node=ours.issue("node"),
        peer=ours.issue("peer"),
        expired=ours.issue("expired", expired=True),
        elsewhere=ours.issue("elsewhere", hosts=["pacs.example.org"]),
        stranger=other.issue("stranger"),
    )


def dcmtk_tls(identity, ca):
    return [*(["+tls", identity.key, identity.certificate] if identity else ["+tla"]), "+cf", ca]


@pytest.fixture
def desk(tmp_path):
    with open_desk(tmp_path) as desk:
        yield desk


@pytest.fixture
def image(tmp_path):
    content = encoded(
        CTImageStorage, "1.3", StudyInstanceUID="1.1", SeriesInstanceUID="1.2", PatientComments="x" * 9000
    )
    (tmp_path / "image").write_bytes(content)
    return tmp_path / "image"


def listen(desk, tls):
    senders = ["SCANNER", {"ae_title": "FAR", "host": "192.0.2.1"}]
    desk.configure(listener={"host": "127.0.0.1", "port": free_port(), "tls": tls}, senders=senders)
    return opened(desk)


def refusal(desk):
    [entry] = wait_for(lambda: trail(desk), "the audit entry", 30, 0.01)
    return entry


@pytest.mark.parametrize("is_strict", [True, False])
def test_images_come_in_over_tls_while_other_handshakes_stall(desk, known, image, is_strict):
    with (
        listen(desk, known.node.as_strict_server if is_strict else known.node.as_server) as port,
        ExitStack() as stack,
    ):
        for start in (b"", b"\x16\x03\x01"):
            stack.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(start)
        storescu(port, image, options=dcmtk_tls(known.peer if is_strict else None, known.node.ca))
    assert len(desk.spool.files("1.2")) == 1
    assert trail(desk)[0][:3] == ("received", "SCANNER", "127.0.0.1")


def test_one_machine_of_an_authority_can_be_admitted_by_its_own_certificate(desk, known, image):
    with listen(desk, known.node.as_server | {"client_ca": str(known.peer.certificate)}) as port:
        storescu(port, image, options=dcmtk_tls(known.peer, known.node.ca))
        assert storescu(
            port, image, options=dcmtk_tls(known.elsewhere, known.node.ca), check=False
        ).returncode


def test_a_stalled_handshake_is_closed(desk, known, monkeypatch):
    monkeypatch.setattr(server, "REQUEST_SECONDS", 0.1)
    with (
        listen(desk, known.node.as_server) as port,
        socket.create_connection(("127.0.0.1", port), 30) as stalled,
    ):
        stalled.sendall(b"\x16\x03\x01")
        assert stalled.recv(1) == b""


@pytest.mark.parametrize(
    ("caller", "words"),
    [
        ("stranger", "certificate is not trusted (unable to get local issuer"),
        ("expired", "certificate has expired"),
        ("anonymous", "did not return a certificate"),
        ("plain", "called without TLS"),
    ],
)
def test_a_caller_without_the_right_certificate_is_refused_logged_and_audited(
    desk, known, image, caplog, caller, words
):
    options = [] if caller == "plain" else dcmtk_tls(getattr(known, caller, None), known.node.ca)
    with listen(desk, known.node.as_strict_server) as port:
        assert storescu(port, image, options=options, check=False).returncode != 0
        act, _, address, detail = refusal(desk)
    assert (act, address, words in detail, words in caplog.text) == (
        "certificate_refused",
        "127.0.0.1",
        True,
        True,
    )
    assert desk.states() == {}


@pytest.mark.parametrize(
    ("sender", "cause"),
    [
        ("STRANGER", "it is not among the `senders`"),
        ("FAR", "`senders` has its title, but with another address"),
    ],
)
def test_an_unknown_title_or_address_is_refused_and_audited_whatever_its_certificate(
    desk, known, image, sender, cause
):
    with listen(desk, known.node.as_strict_server) as port:
        assert storescu(
            port, image, sender=sender, options=dcmtk_tls(known.peer, known.node.ca), check=False
        ).returncode
        assert refusal(desk) == ("sender_refused", sender, "127.0.0.1", cause)


def test_a_tls_caller_on_a_plain_port_is_named_in_the_log(desk, known, image, caplog):
    with listen(desk, None) as port:
        storescu(port, image, options=dcmtk_tls(None, known.node.ca), check=False)
    assert "it called with TLS, but `listener.tls` is not set" in caplog.text


@contextmanager
def storescp(folder, identity, ca):
    """It cannot bind to one address, but takes nothing without a certificate of the test's authority."""
    folder.mkdir()
    port = free_port()
    command = [program("storescp"), *dcmtk_tls(identity, ca), "-od", folder, port]
    with subprocess.Popen(list(map(str, command)), env=NO_DELAY, stderr=subprocess.DEVNULL) as process:

        def is_listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_for(is_listening, "storescp", 30)
            yield {"ae_title": "DCMTK", "host": "127.0.0.1", "port": port}
        finally:
            process.kill()


def send(desk, destination):
    desk.configure(destinations={"pacs": destination})
    job = desk.analysed()
    desk.send()
    return desk.show(job)["reason"]


def test_results_go_out_over_tls_with_our_certificate(desk, known, tmp_path):
    with storescp(tmp_path / "out", known.elsewhere, known.node.ca) as peer:
        tls = known.node.as_client | {"server_name": "pacs.example.org"}
        assert send(desk, peer | {"tls": tls}) == "pacs has 2 of 2 objects."
    assert len(list((tmp_path / "out").iterdir())) == 2


@pytest.mark.parametrize(
    ("theirs", "ours", "words"),
    [
        ("stranger", "node", "certificate that we do not trust (unable to get local issuer"),
        ("expired", "node", "certificate has expired"),
        ("elsewhere", "node", "not valid for '127.0.0.1'"),
        ("peer", "stranger", "refused our TLS connection|does it accept our certificate"),
        ("peer", None, "if that port is for TLS, set `tls`"),
    ],
)
def test_nothing_goes_out_unless_each_trusts_the_other(desk, known, tmp_path, theirs, ours, words):
    tls = ours and getattr(known, ours).as_client | {"ca": str(known.node.ca)}
    with storescp(tmp_path / "out", getattr(known, theirs), known.node.ca) as peer:
        reason = send(desk, peer | {"tls": tls})
    assert any(each in reason for each in words.split("|")), reason
    assert (desk.states(), list((tmp_path / "out").iterdir())) == ({1: "delivering"}, [])


def test_tls_never_falls_back_to_the_clear(desk, known):
    desk.configure(delivery={"timeout_seconds": 0.5})
    with Receiver() as plain:
        assert "is that port for TLS?" in send(desk, plain.destination | {"tls": known.node.as_client})
    assert plain.received == []


def test_check_reports_every_file_that_is_missing_and_the_node_would_not_start(desk, tmp_path):
    destinations = {
        "pacs": NOWHERE | {"tls": {"ca": "no-ca.pem"}},
        "web": {"url": "http://127.0.0.1:1", "token": {"file": "no-token"}},
        "share": {"folder": "."},
    }
    with (
        pytest.raises(SettingsError, match=r"listener\.tls: .*no-node\.pem"),
        listen(desk, {"certificate": "no-node.pem"}),
    ):
        pass
    desk.configure(destinations=destinations)
    with pytest.raises(SettingsError, match=r"destinations\.pacs\.tls: .*no-ca\.pem"):
        Courier("pacs", desk.settings, desk.database)
    done = pulmonode("check", "--config", desk.config)
    assert done.returncode == 2
    for words in ("no-node.pem", "no-ca.pem", "no-token", "can be written to"):
        assert words in done.stdout
