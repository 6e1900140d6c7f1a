"""What the status page shows and does, and the metrics."""

import csv
import io
import logging
import re
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from pulmonode.node.status.lists import PAGE
from pulmonode.node.store.tables import Job, JobState, Worker
from tests.node.page import listed, open_page
from tests.node.planted import VALID, leaks
from tests.postgres import only_on

PLANTED = {
    "patient": VALID["PatientID"],
    "patient_name": VALID["PatientName"],
    "accession_number": VALID["AccessionNumber"],
    "description": VALID["SeriesDescription"],
}


@pytest.fixture
def page(tmp_path, backend):
    with open_page(tmp_path, **backend) as page:
        yield page


def samples(text):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_a_search_finds_jobs_and_reaches_no_url_log_or_audit_entry(page, caplog):
    caplog.set_level(logging.DEBUG, "pulmonode")
    page.desk.delivered("1.2.3", **PLANTED)
    page.desk.add("failed", **PLANTED)
    page.desk.add("failed", patient_name="van Müller-Lüdenscheid^Åsa")
    admin = page.admin()
    found = {
        **dict.fromkeys(["zebu", "ZEBULON, Qui", " qx-774411 ", "ACC-995511"], (2, 1)),
        **dict.fromkeys(["van muller lud", "VAN MÜLLER", "#3", "job 3", "P1"], (3,)),
        **dict.fromkeys(["QX-77", "%", "_", "' OR 1=1 --", "Quixote", "#" + "9" * 30, "zebulon\0x"], ()),
        "1.2.3": (1,),
        " ": (3, 2, 1),
    }
    answers = {text: admin.submit("/search", text=text) for text in found}
    assert {text: tuple(listed(answer)) for text, answer in answers.items()} == found
    failed = re.search(r'href="(/\?view=failed[^"]+)"', answers["zebu"].text)[1].replace("&amp;", "&")
    assert listed(admin.get(failed)) == [2]
    assert page.admin().get(failed).status_code == 410
    pages = [*answers.values(), admin.get("/jobs/1"), admin.get("/jobs/Zebulon"), admin.get("/Zebulon")]
    urls = [
        url
        for each in pages[:-2]
        for url in (each.url, *re.findall(r'(?:href|src|action)="(.*?)"', each.text))
    ]
    titles = [re.search("<title>.*", each.text)[0] for each in pages]
    assert leaks(pages[0].text)
    assert "admin: POST /search 303" in caplog.text
    assert leaks("\n".join([*urls, *titles, caplog.text, str(page.trail())])) == []


def test_the_lists_page_through_every_job_once(page):
    states = [JobState.DELIVERED, JobState.QUEUED, JobState.ANALYSING] * (PAGE + 1)
    with page.desk.database.writing() as session:
        for state in states:
            job = Job(sender="CT", called="NODE", study_uid="1", series_uid="1", received_at=time.time())
            job.move(state, "As the test has it.")
            session.add(job)
    admin, path, seen = page.admin(), "/?view=queue", []
    while path:
        seen += listed(answer := admin.get(path))
        older = re.search(r'href="([^"]+)">Older', answer.text)
        path = older and older[1].replace("&amp;", "&")
    assert seen == [number for number in range(len(states), 0, -1) if number % 3 != 1]
    assert f">{len(seen)}</span>" in answer.text
    wrong = (
        "/?view=x",
        "/?before=-1",
        "/jobs/999",
        "/jobs/" + "9" * 30,
        "/jobs/1/pictures/1",
        "/audit?act=x",
    )
    assert {admin.get(path).status_code for path in wrong} == {404}


def test_trial_mode_is_reviewed_on_the_page_and_each_step_is_audited(tmp_path):
    with open_page(tmp_path, trial=True) as page:
        for _ in range(2):
            page.desk.analysed()
        page.users.set_password("ida", "a password of Ida's")
        ida = page.stranger()
        ida.log_in("ida", "a password of Ida's")
        assert listed(ida.get("/?view=held")) == [2, 1]
        assert re.findall(r'action="/jobs/1/(\w+)"', ida.get("/jobs/1").text) == ["release", "cancel"]
        assert "has a result that is held for review" in ida.submit("/jobs/1/resend").text
        assert "There is no destination &#39;&lt;b&gt;&#39;" in ida.submit("/jobs/1/resend", to="<b>").text
        assert "Released by ida." in ida.submit("/jobs/1/release").text
        assert "ida had it sent again to pacs." in ida.submit("/jobs/1/resend", to="").text
        assert "Cancelled by ida." in ida.submit("/jobs/2/cancel").text
        assert page.desk.states() == {1: "delivering", 2: "skipped"}
        steps = [(entry["act"], entry["job_id"]) for entry in page.trail(who="ida") if entry["job_id"]]
        assert steps == [("viewed", 1), ("released", 1), ("resent", 1), ("cancelled", 2), ("viewed", 2)]
        assert re.findall(r'href="/jobs/(\d+)"', ida.get("/audit?act=viewed&who=ida&job=2").text) == ["2"]


def test_a_result_that_no_longer_stands_says_so_and_cannot_be_sent(page):
    page.desk.delivered(superseded_by=2)
    page.desk.delivered("1.1")
    page.desk.add("refused", "1.1")
    admin = page.admin()
    replaced, doubted = (admin.get(f"/jobs/{number}").text for number in (1, 2))
    assert ("has replaced it" in replaced, "Job 2 is in doubt" in doubted) == (True, True)
    assert "/resend" not in replaced + doubted


def test_in_the_job_list_text_stays_text_for_a_spreadsheet(page):
    page.desk.add("failed", patient="=1+1", patient_name='@SUM(A1)^"Å"', description="a;-2\nb")
    page.desk.add("queued")
    answer = page.admin().submit("/export/jobs?view=failed")
    (row,) = csv.DictReader(io.StringIO(answer.content.decode("utf-8-sig")))
    assert [row[name] for name in ("id", "patient_id", "patient_name", "description")] == [
        *("1", "'=1+1", '\'@SUM(A1)^"Å"', "a;'-2\nb")
    ]
    assert [entry["detail"] for entry in page.trail(act="exported")] == [
        "job list with identifiers: the list 'failed'"
    ]


@only_on("postgresql")
def test_workers_show_on_the_page_and_in_the_metrics(page):
    admin, job = page.admin(), page.desk.add("analysing", workflow_id="attempt")
    assert "None is running" in admin.get("/destinations").text
    with page.desk.database.writing() as session:
        session.add(Worker(id="1", host="<b>one", seen_at=time.time() + 3600, workflow_id="attempt"))
        session.add(Worker(id="2", host="two", seen_at=time.time() + 3600, obstacle="It has version 9."))
        session.add(Worker(id="3", host="three", seen_at=1, is_ready=True))
    shown = admin.get("/destinations").text
    assert all(each in shown for each in ("&lt;b&gt;one", f">job {job}<", "It has version 9.", ">silent<"))
    found = samples(page.stranger().get("/metrics").text)
    assert [found["pulmonode_workers", state] for state in ("analysing", "unfit", "idle")] == [1, 1, 0]


def test_a_destination_that_is_down_shows_on_its_page_and_in_the_metrics(page):
    page.desk.delivered(
        stages=[{"name": "lungs", "started_at": 10, "ended_at": 13}], received_at=time.time() - 500
    )
    page.desk.add("queued", received_at=time.time() - 1000, **PLANTED)
    page.desk.analysed(received_at=time.time() - 2000, **PLANTED)
    admin = page.admin()
    assert ">sending<" in admin.get("/destinations").text
    page.desk.send()
    shown = admin.get("/destinations").text
    assert (">failing<" in shown, "next try" in shown.lower(), ">job 1<" in shown) == (True, True, True)
    page.stranger().get("/")
    text = page.stranger().get("/metrics").text
    expected = {
        ("jobs", "queued"): 1,
        ("jobs", "failed"): 0,
        ("jobs_ended_last_hour", "delivered"): 1,
        ("deliveries_pending", "pacs"): 1,
        ("deliveries_held", "pacs"): 0,
        ("destination_failing", "pacs"): 1,
        ("refusals_total", "request_refused"): 1,
        ("healthy", "database"): 1,
        ("stage_seconds", "0.5", "lungs"): 3,
        ("turnaround_seconds", "0.95"): pytest.approx(500, abs=200),
        ("queue_oldest_seconds",): pytest.approx(1000, abs=200),
        ("delivery_oldest_seconds", "pacs"): pytest.approx(2000, abs=200),
    }
    found = samples(text)
    assert {key: found[f"pulmonode_{key[0]}", *key[1:]] for key in expected} == expected
    assert leaks(text) == []


def test_a_broken_job_table_fails_the_health_check_and_the_page_tells_nothing_of_it(page):
    admin = page.admin()
    with page.desk.database.writing() as session:
        session.connection().exec_driver_sql("ALTER TABLE jobs RENAME TO gone")
    health = admin.get("/health")
    assert (health.status_code, health.json()) == (
        503,
        {"status": "failing", "checks": {"database": "failing"}},
    )
    assert samples(admin.get("/metrics").text)["pulmonode_healthy", "database"] == 0
    answer = admin.get("/")
    assert (answer.status_code, answer.headers["Cache-Control"], "SELECT" in answer.text) == (
        500,
        "no-store",
        False,
    )
