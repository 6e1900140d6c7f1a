"""An admin in Chromium, on a running node."""

import csv
import json
import re

import pytest

from pulmonode.config.settings import load_settings
from pulmonode.node.status.users import Users
from tests.needs import module, program
from tests.node.mishaps import LIGHT, sabotaged, small_chest
from tests.node.page import PASSWORD, Caller
from tests.node.planted import VALID, leaks
from tests.peers import Node, Receiver, Scan, free_port, storescu, wait_for
from tests.viewer.ohif import CHROMIUM_FLAGS

sync_api = module("playwright.sync_api")

HTML_NAME = """Zebulon"><img src=x onerror=alert(1)>^</td><b>Quixote"""
HTML_TEXT = "{{7*7}}</bdi><script>alert(1)</script><b>"


@pytest.fixture(scope="module")
def pacs():
    with Receiver() as pacs:
        yield pacs


@pytest.fixture(scope="module")
def node(pacs, tmp_path_factory):
    """Job 1 is skipped. Job 2 has failed, since the PACS would not take its results."""
    folder, port = tmp_path_factory.mktemp("node"), free_port()
    (folder / "light.yaml").write_text(LIGHT)
    destinations = {"pacs": pacs.destination | {"objects": ["summary_sr", "pictures"]}}
    node = Node(folder, destinations, profile="light.yaml", status={"port": port}, log_format="json")
    node.url = f"http://127.0.0.1:{port}"
    Users(load_settings(node.config).status).set_password("admin", PASSWORD)
    chest, pacs.answer = small_chest(folder / "chest"), lambda event: 0xA900
    html = VALID | {"PatientName": HTML_NAME, "SeriesDescription": HTML_TEXT}
    scans = [
        Scan.copy_of(chest[:1], tmp_path_factory.mktemp("scan"), PatientName="Ames^Ida", Modality="MR"),
        Scan.copy_of(chest, tmp_path_factory.mktemp("scan"), **html),
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PULMONODE_KEY_FILE", str(folder / "key"))
        with sabotaged(), node:
            for scan in scans:
                storescu(node.port, *scan.files, sender="<i>CT</i>")
            assert [node.wait_for_job(scan.series_uid)["state"] for scan in scans] == ["skipped", "failed"]
            yield node


@pytest.fixture
def tab(node):
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=CHROMIUM_FLAGS)
        tab = browser.new_page(base_url=node.url)
        tab.set_default_timeout(120_000)
        sync_api.expect.set_options(timeout=120_000)
        yield tab
        browser.close()


def test_an_admin_logs_in_finds_a_job_sees_its_picture_and_retries_it(node, pacs, tab):
    urls, complaints, expect = [], [], sync_api.expect
    tab.on("request", lambda request: urls.append(request.url))
    tab.goto("/")
    tab.get_by_label("User").fill("admin")
    tab.get_by_label("Password").fill(PASSWORD)
    tab.on("console", lambda message: "401" in message.text or complaints.append(message.text))
    tab.get_by_role("button", name="Log in").click()
    expect(tab.locator("tbody tr")).to_have_count(2)

    tab.get_by_label("Search").fill("zebulon")
    tab.keyboard.press("Enter")
    expect(tab.locator("tbody tr")).to_have_count(1)
    for _ in ("in the list", "on the job's page"):
        text = tab.locator("main").inner_text()
        assert all(each in text for each in (HTML_NAME.replace("^", ", "), HTML_TEXT, "<i>CT</i>"))
        assert tab.locator("script, b, i, img[onerror]").count() == 0
        if "/jobs/" not in tab.url:
            tab.locator("tbody tr").click()
            tab.wait_for_url("/jobs/2")

    assert tab.get_by_alt_text("Summary").evaluate("picture => picture.naturalWidth") > 1000
    (findings,) = node.data.glob("results/*/findings.json")
    values = {
        (each["concept"], each["region"]): each for each in json.loads(findings.read_text())["measurements"]
    }
    volumes = (
        tab.get_by_role("row").filter(has_text=re.compile("^Volume")).first.locator("td").all_inner_texts()
    )
    assert volumes == [
        f"{values['volume', region]['value']:.0f} ml" for region in ("lungs", "right_lung", "left_lung")
    ]

    pacs.answer = lambda event: 0
    tab.get_by_role("button", name="Retry").click()
    expect(tab.locator("h1")).to_have_text("Job 2 delivered")
    assert len(pacs.received) == len(list(findings.parent.glob("*.dcm")))

    tab.goto("/export")
    with tab.expect_download() as download:
        tab.get_by_role("button", name="Download measurements").click()
    table = download.value.path().read_text()
    (row,) = csv.DictReader(table.splitlines())
    assert (row["patient"][:3], leaks(table)) == ("pn-", [])

    tab.goto("/audit?job=2")
    trail = [row.split("\t")[1:4] for row in tab.locator("tbody tr").all_inner_texts()]
    assert trail[::-1] == [
        ["received", "<i>CT</i>", "127.0.0.1"],
        ["viewed", "admin", "127.0.0.1"],
        ["retried", "admin", "127.0.0.1"],
        ["sent", "pacs", load_settings(node.config).destinations["pacs"].address],
    ]
    tab.get_by_role("button", name="Log out").click()
    tab.wait_for_url("/login")
    assert complaints == []
    tab.go_back()
    expect(tab.get_by_label("Password")).to_be_visible()
    assert (leaks("\n".join(urls)), [url for url in urls if not url.startswith(node.url)]) == ([], [])


def test_health_metrics_the_log_and_the_audit_trail_hold_no_patient_data(node):
    admin = Caller(node.url)
    assert admin.get("/jobs/2?name=Zebulon").status_code == 401
    admin.log_in("Zebulon", "Quixote")
    admin.log_in()
    assert leaks(admin.submit("/search", text=VALID["PatientID"]).text)
    for path in ("/jobs/2", "/jobs/Zebulon", "/Zebulon", "/?before=Zebulon", "/health?Zebulon"):
        admin.get(path, headers={"User-Agent": "Zebulon", "Referer": "http://127.0.0.1/Zebulon"})
    health, metrics = admin.get("/health"), admin.get("/metrics").text
    checks = dict.fromkeys(("listener", "sweep", "database", "disk", "analysis"), "ok")
    assert (health.status_code, health.json()) == (200, {"status": "ok", "checks": checks})
    assert 'pulmonode_jobs{state="skipped"} 1.0' in metrics
    wait_for(lambda: node._history.audit_entries(1, act="login_failed"), "the refusals in the audit trail")
    trail = str(node._history.audit_entries(None))
    assert "GET /jobs/{job_id}: no login" in trail
    lines = [json.loads(line) for line in node.log.splitlines()]
    assert {"admin: POST /search 303", "admin: GET /jobs/{job_id} 404"} <= {line["message"] for line in lines}
    assert {line["job"] for line in lines if "job" in line} == {1, 2}
    uids = [job[name] for job in node.jobs() for name in ("study_uid", "series_uid")]
    assert leaks("\n".join([health.text, metrics, trail, node.log]), *uids) == []


def test_health_fails_while_images_cannot_be_stored(node):
    caller, away = Caller(node.url), node.data / "away"
    (node.data / "scratch").rename(away)
    try:
        health = caller.get("/health")
    finally:
        away.rename(node.data / "scratch")
    assert (health.status_code, health.json()["checks"]["disk"]) == (503, "failing")
    assert caller.head("/health").status_code == 200
