"""The status page with 100 jobs and with 100,000, in the same run.

    python -m benchmarks.status [JOBS]

Each figure is the median of whole HTTP requests on loopback. The two pages are asked in turns.
"""

import random
import statistics
import string
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from sqlalchemy import insert

from pulmonode.node.store.tables import AuditEntry, Delivery, Event, Job, Transfer, search_key
from tests.node.page import open_page

FEW, MANY = 100, 100_000
REPEATS = 31
# Most series are delivered or skipped, as at a real site.
STATES = ["delivered"] * 60 + ["skipped"] * 35 + ["refused"] * 4 + ["failed"]


def name_of(number):
    letters = random.Random(number // 3).choices(string.ascii_uppercase, k=14)
    return f"{'SMITH' if number % 100 == 7 else ''.join(letters[:8])}^{''.join(letters[8:])}"


def job_row(number, count):
    at, name, uid = time.time() - (count - number) * 60, name_of(number), f"2.25.{number}{'7' * 30}"
    return {
        "id": number,
        "state": STATES[number % 100],
        "reason": "pacs has 12 of 12 objects.",
        "sender": "CT1",
        "called": "PULMONODE",
        "study_uid": f"{uid}.1",
        "series_uid": f"{uid}.2",
        "result_uid": f"{uid}.3",
        "patient_id": f"P{number // 3}",
        "patient_name": name,
        "name_key": search_key(name),
        "accession_number": f"A{number}",
        "description": "CHEST 1.25 mm",
        "received_at": at,
        "changed_at": at + 30,
        "images": 255,
        "files": ["f" * 49] * 100,
    }


def fill(database, count):
    for first in range(1, count + 1, 5000):
        jobs = [job_row(number, count) for number in range(first, min(first + 5000, count + 1))]
        sent = [job["id"] for job in jobs if job["state"] == "delivered"]
        done, made = (
            {"state": "delivered"},
            {"kind": "summary_sr", "file": "summary_sr.dcm", "sop_class_uid": "1"},
        )
        rows = {
            Job: jobs,
            Event: [
                {"job_id": job["id"], "at": job["changed_at"], "reason": "It moved."} | done for job in jobs
            ]
            * 5,
            Delivery: [{"id": number, "job_id": number, "destination": "pacs"} | done for number in sent],
            Transfer: [
                {"delivery_id": number, "sop_instance_uid": f"2.25.{number}.{each}"} | made | done
                for number in sent
                for each in range(6)
            ],
            AuditEntry: [
                {"job_id": job["id"], "at": job["changed_at"], "last_at": job["changed_at"]}
                | {"act": act, "who": who, "address": "192.0.2.1", "detail": ""}
                for job in jobs
                for act, who in (("received", "CT1"), ("sent", "pacs"))
            ],
        }
        with database.writing() as session:
            for table, content in rows.items():
                session.execute(insert(table), content)


def paths(admin):
    def search(text):
        return admin.submit("/search", text=text).url.removeprefix(admin.url)

    return {
        "list": "/",
        "list, the oldest page": "/?before=51",
        **{
            f"filter: {view}": f"/?view={view}"
            for view in ("queue", "held", "failed", "skipped", "delivered")
        },
        "search: patient ID": search("P5"),
        "search: accession number": search("A17"),
        "search: an object's UID": search("2.25.17.3"),
        "search: a whole name": search(name_of(17)),
        "search: 1 name in 100": search("smith"),
        "search: one letter": search("s"),
        "search: no match": search("nobody at all"),
        "search and filter": search("P5") + "&view=delivered",
        "a job": "/jobs/17",
        "destinations": "/destinations",
        "audit trail": "/audit",
        "audit trail of a job": "/audit?job=17&act=sent",
        "audit trail of a user": "/audit?who=admin&act=sent",
        "/health": "/health",
        "/metrics": "/metrics",
    }


def main(many):
    with ExitStack() as stack:
        sites = []
        for count in (FEW, many):
            page = stack.enter_context(open_page(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
            fill(page.desk.database, count)
            sites.append((admin := page.admin(), paths(admin)))
        print(f"{'':26}{FEW:>9,} jobs   rows{many:>9,} jobs   rows  ratio")
        for name in sites[0][1]:
            times, rows = ([], []), [0, 0]
            for _ in range(5 if name == "/metrics" else REPEATS):
                # An answer of /metrics is kept for a second.
                time.sleep(1.1 * (name == "/metrics"))
                for which, (admin, of_site) in enumerate(sites):
                    started = time.perf_counter()
                    answer = admin.get(of_site[name])
                    times[which].append(time.perf_counter() - started)
                    answer.raise_for_status()
                    rows[which] = answer.text.count('class="row"')
            few, lots = (1000 * statistics.median(each) for each in times)
            print(f"{name:26}{few:11.1f} ms{rows[0]:7}{lots:11.1f} ms{rows[1]:7}{lots / few:7.2f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else MANY)
