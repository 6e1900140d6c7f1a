"""The audit trail, and the commands around it."""

import json
import re
import subprocess
import sys

import pytest
from sqlalchemy.exc import DBAPIError

from pulmonode.config.settings import load_settings
from pulmonode.node.housekeeping.purge import purge
from pulmonode.node.housekeeping.traces import Patient
from pulmonode.node.status.users import Users, is_password
from pulmonode.node.store import audit
from pulmonode.node.store.audit import Act, Actor, Refusals
from tests.needs import pulmonode
from tests.node.desk import open_desk
from tests.node.planted import VALID, leaks
from tests.postgres import only_on


@pytest.fixture
def desk(tmp_path, backend):
    with open_desk(tmp_path, **backend) as desk:
        yield desk


def entries(desk, *columns):
    return [tuple(entry[name] for name in columns) for entry in desk.history.audit_entries(None)[::-1]]


def test_a_flood_of_refusals_is_counted_in_few_entries_and_one_address_hides_no_other(desk):
    refusals = Refusals()
    for number in range(20_000):
        address = "192.0.2.1" if number < 10_000 else f"2001:db8::{number:x}"
        refusals.add(Act.SENDER_REFUSED, Actor(f"AE{number}\n" * 100, address), "unknown")
        if number == 9_999:
            refusals.add(Act.SENDER_REFUSED, Actor("CT2", "192.0.2.2"), "unknown")
        if number % 2000 == 0:
            refusals.write(desk.database)
    refusals.add(Act.CERTIFICATE_REFUSED, Actor("", "192.0.2.3"))
    refusals.write(desk.database)
    found = entries(desk, "who", "address", "times")
    assert (len(found), sum(times for *_, times in found)) == (audit.KINDS_PER_ACT + 2, 20_002)
    assert {("CT2", "192.0.2.2", 1), ("", "192.0.2.1", 9_995), ("", "192.0.2.3", 1)} <= set(found)
    assert all(who.isprintable() and len(who) <= audit.LONGEST_NAME for who, *_ in found)


def test_refusals_wait_out_a_table_that_cannot_be_written_and_each_hour_has_its_entry(desk, monkeypatch):
    monkeypatch.setattr(audit, "HOUR", 0)
    refusals = Refusals()

    def rename(old, new):
        with desk.database.writing() as session:
            session.connection().exec_driver_sql(f"ALTER TABLE {old} RENAME TO {new}")

    rename("audit", "gone")
    refusals.add(Act.LOGIN_FAILED, Actor("ida"))
    with pytest.raises(DBAPIError):
        refusals.write(desk.database)
    rename("gone", "audit")
    for _ in range(2):
        refusals.add(Act.LOGIN_FAILED, Actor("ida"))
        refusals.write(desk.database)
    assert entries(desk, "times") == [(2,), (1,)]


def test_entries_outlive_their_job_and_expire_in_their_own_time(desk):
    desk.configure(retention={"history_days": 30, "audit_days": 90})
    audit.record_reading(desk.database, Act.VIEWED, Actor("ida"), desk.delivered())
    desk.tidy(89)
    assert (desk.states(), entries(desk, "act", "job_id")) == ({}, [("viewed", 1)])
    desk.tidy(91)
    assert entries(desk, "act") == []


@only_on("sqlite")
def test_commands_are_audited_and_a_purged_patient_leaves_only_job_numbers(desk, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "ida")
    patient, config = VALID["PatientID"], ("--config", desk.config)
    desk.delivered(patient=patient, patient_name=VALID["PatientName"], name=VALID["PatientName"])
    desk.delivered()
    for arguments in (("list", patient), ("show", 1), ("resend", 1, 2)):
        assert pulmonode("jobs", *arguments, *config).returncode == 0
    found = json.loads(pulmonode("audit", patient, "--json", "--since", "2020-01-01", *config).stdout)
    assert [(each["act"], each["job_id"], each["who"]) for each in found] == [
        ("resent", 1, "ida"),
        ("viewed", 1, "ida"),
    ]
    assert leaks(b"".join(path.read_bytes() for path in desk.data.root.glob("jobs.sqlite*")))
    purge(desk.data, desk.database, Patient(patient), by=Actor("ida"), seconds=60)
    assert entries(desk, "act", "job_id", "detail") == [
        ("listed", None, "jobs 1"),
        ("viewed", 1, ""),
        ("resent", 1, "to pacs"),
        ("resent", 2, "to pacs"),
        ("read_audit", None, ""),
        ("purged", 1, ""),
    ]
    assert (
        leaks(b"".join(path.read_bytes() for path in desk.data.root.glob("jobs.sqlite*")), "zebulonquixote")
        == []
    )


def test_init_and_password_show_a_password_once_and_keep_only_its_hash(tmp_path):
    first = re.search(r"Password: (\S+)", pulmonode("init", cwd=tmp_path).stdout)[1]
    users = Users(load_settings(tmp_path / "pulmonode.yaml").status)
    assert is_password(first, users.hashes()["admin"])
    assert (users.path.name, users.path.stat().st_mode & 0o777) == ("pulmonode.users", 0o600)
    assert not any(first in path.read_text() for path in tmp_path.iterdir())
    with open_desk(tmp_path) as desk:
        second = pulmonode("password", "Ida", cwd=tmp_path).stdout.split()[-1]
        assert pulmonode("password", "--remove", cwd=tmp_path).returncode == 0
        assert {name: is_password(second, stored) for name, stored in users.hashes().items()} == {"ida": True}
        assert entries(desk, "act", "detail") == [("set_password", "ida"), ("removed_user", "admin")]


def test_commands_that_do_not_serve_import_no_web_server():
    program = """if True:
        import sys, pulmonode.cli.main, pulmonode.node.service, pulmonode.node.status.users
        print({"fastapi", "starlette", "uvicorn", "prometheus_client"} & set(sys.modules))
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
