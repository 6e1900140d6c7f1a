"""One node between two Orthancs: DICOM TLS both ways with commitment, STOW-RS over HTTPS, and a folder."""

import base64
import json
import signal
import socket
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.certificates import Authority
from tests.needs import missing, pulmonode
from tests.node.desk import open_desk
from tests.node.mishaps import unhurried
from tests.node.web_peers import https_in_front_of
from tests.peers import Node, Orthanc, free_port, storescu, wait_for

PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
PASSWORD = "a throwaway"


class LockedOrthanc(Orthanc):
    """Its REST interface wants a password."""

    def __init__(self, folder, node_port, **more):
        super().__init__(
            folder, node_port, AuthenticationEnabled=True, RegisteredUsers={"node": PASSWORD}, **more
        )

    def call(self, path, body=None, method=None):
        login = {"Authorization": f"Basic {base64.b64encode(f'node:{PASSWORD}'.encode()).decode()}"}
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.http_port}{path}", body, login, method=method
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            request, timeout=300
        ) as response:
            return response.read()

    def find(self, sop_instance):
        return [found["ID"] for found in json.loads(self.call("/tools/lookup", sop_instance.encode()))]


def modality(port):
    return {"AET": "PULMONODE", "Host": "127.0.0.1", "Port": port, "UseDicomTls": True}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    if not PLUGIN.exists():
        missing("Orthanc's DICOMweb plug-in")
    folder, port = tmp_path_factory.mktemp("site"), free_port()
    authority = Authority(folder / "ca")
    ours, theirs = authority.issue("node", rsa=True), authority.issue("orthanc", rsa=True)
    dicom_tls = {
        "DicomTlsEnabled": True,
        "DicomTlsCertificate": str(theirs.certificate),
        "DicomTlsPrivateKey": str(theirs.key),
        "DicomTlsTrustedCertificates": str(theirs.ca),
        "DicomTlsRemoteCertificateRequired": True,
        "DicomModalities": {"node": modality(port)},
    }
    (folder / "password").write_text(f"{PASSWORD}\n")
    (folder / "share").mkdir()
    with unhurried(), ExitStack() as stack:
        pacs = stack.enter_context(LockedOrthanc(folder / "pacs", port, **dicom_tls))
        web = LockedOrthanc(folder / "web", port, Plugins=[str(PLUGIN)], DicomServerEnabled=False)
        stack.enter_context(web)
        # Debian's Orthanc 1.10 crashes at the first request when it serves HTTPS itself.
        web.url = stack.enter_context(https_in_front_of(web.http_port, theirs.server_context(strict=False)))
        login = {"user": "node", "password": {"file": str(folder / "password")}}
        destinations = {
            "pacs": pacs.destination | {"tls": ours.as_client, "commitment": True},
            "web": {"url": f"{web.url}/dicom-web", "tls": {"ca": str(ours.ca)}, **login},
            "share": {"folder": str(folder / "share")},
        }
        listener = {"host": "127.0.0.1", "port": port, "tls": ours.as_strict_server}
        node = Node(folder / "node", destinations, port=port, listener=listener, senders=["ORTHANC"])
        stack.enter_context(node)
        yield SimpleNamespace(
            node=node, pacs=pacs, web=web, share=folder / "share", identity=theirs, destinations=destinations
        )


def sent_to(job, destination):
    return [sent for sent in job["objects"] if sent["destination"] == destination]


def test_check_passes_for_each_kind(site):
    done = pulmonode("check", "--config", site.node.config)
    assert done.returncode == 0, done.stdout + done.stderr
    for words in ("over TLS", "offers Storage Commitment", "as a DICOMweb service", "can be written to"):
        assert words in done.stdout


def test_a_study_from_orthanc_comes_back_committed_and_reaches_every_kind(site, new_scan):
    scan = new_scan()
    site.pacs.send_to_node(site.pacs.upload(scan.files[0].parent))
    job = site.node.wait_for_job(scan.series_uid)
    assert job["state"] == "delivered", job
    assert any("without commitment" in line["reason"] for line in job["timeline"])
    assert len(sent_to(job, "pacs")) == len(sent_to(job, "web")) == len(sent_to(job, "share")) > 3
    for sent in sent_to(job, "pacs"):
        uid, content = sent["sop_instance_uid"], Path(job["result_folder"], sent["file"]).read_bytes()
        assert site.pacs.find(uid)
        assert site.web.call(f"/instances/{site.web.find(uid)[0]}/file") == content
        assert [path.read_bytes() for path in site.share.glob(f"{scan.study_uid}/*/{uid}.dcm")] == [content]


@pytest.mark.parametrize(
    ("change", "words"), [({"user": "other"}, "HTTP 401"), ({"url": "/app"}, "check `url`")]
)
def test_a_wrong_user_or_path_at_orthanc_is_an_outage(site, tmp_path, change, words):
    destination = site.destinations["web"] | change
    destination["url"] = site.web.url + change.get("url", "/dicom-web")
    with open_desk(tmp_path, destinations={"pacs": destination}) as desk:
        job = desk.analysed()
        desk.send()
        assert (desk.states(), words in desk.show(job)["reason"]) == ({job: "delivering"}, True)


def test_after_a_kill_orthanc_is_asked_again_and_is_sent_what_it_has_lost(site, new_scan):
    node, pacs, scan, identity = site.node, site.pacs, new_scan(), site.identity
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        pacs.call("/modalities/node", json.dumps(modality(deaf.getsockname()[1])).encode(), "PUT")
        tls = ["+tls", identity.key, identity.certificate, "+cf", identity.ca]
        storescu(node.port, *scan.files, sender="ORTHANC", options=tls)
        job = node.wait_for_job(scan.series_uid, ["delivering"], reason="without commitment")
        wait_for(lambda: b'"Failure"' in pacs.call("/jobs?expand"), "the report that goes astray", 60)
        node.stop(signal.SIGKILL)
    lost = sent_to(job, "pacs")[0]["sop_instance_uid"]
    pacs.call(f"/instances/{pacs.find(lost)[0]}", method="DELETE")
    pacs.call("/modalities/node", json.dumps(modality(node.port)).encode(), "PUT")
    job = node.start().wait_for_job(scan.series_uid)
    assert (job["state"], len(pacs.find(lost))) == ("delivered", 1)
    assert any("0x0112" in line["reason"] for line in job["timeline"])
    assert "Traceback" not in node.log
    assert PASSWORD not in node.log
