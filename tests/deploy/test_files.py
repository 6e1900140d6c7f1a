"""The Dockerfile, the compose files and the systemd units, each by its own checker."""

import sys
from pathlib import Path

import pytest

from pulmonode.config.settings import load_settings
from tests.deploy.containers import DOCKER, ROOT, compose, run
from tests.needs import program, pulmonode

PASSWORDS = {"ORTHANC_PASSWORD": "one", "DATABASE_PASSWORD": "two"}
TRIAL, WORKERS = ["compose.yaml"], ["compose.yaml", "compose.workers.yaml"]
UNITS = sorted((DOCKER / "systemd").glob("*.service"))


def lint(dockerfile):
    """The slow checks would ask a registry for the base image."""
    options = ["--slow-checks", "off", "--fail-level", "warning", "--context", ROOT]
    return run(program("tally"), "lint", *options, dockerfile, check=False)


def test_the_dockerfile_passes_its_linter():
    done = lint(DOCKER / "Dockerfile")
    assert done.returncode == 0, done.stdout


def test_the_linter_finds_a_fault_in_a_shell_command(tmp_path):
    (tmp_path / "Dockerfile").write_text((DOCKER / "Dockerfile").read_text() + "RUN cd /tmp; rm -r $HOME/*\n")
    assert lint(tmp_path / "Dockerfile").returncode == 1


@pytest.mark.parametrize("files", [TRIAL, WORKERS])
def test_ports_are_published_on_loopback_alone(files):
    services = compose(*files, **PASSWORDS)["services"].values()
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}


@pytest.mark.parametrize("name", PASSWORDS)
def test_nothing_starts_with_an_empty_password(name):
    done = compose(*WORKERS, check=False, **PASSWORDS | {name: ""})
    assert done.returncode != 0
    assert name in done.stderr


def test_the_workers_settings_are_the_trials_with_a_database():
    trial, workers = (load_settings(DOCKER / name / "pulmonode.yaml") for name in ("trial", "workers"))
    keys = {"senders", "destinations", "series", "database", "analysis"}
    assert {key for key in keys if getattr(trial, key) != getattr(workers, key)} == {"database", "analysis"}
    assert trial.status.proxy == workers.status.proxy


@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.name)
def test_a_unit_is_valid_and_hardened(unit, tmp_path):
    copy = tmp_path / unit.name
    copy.write_text(unit.read_text().replace("/opt/pulmonode/bin", str(Path(sys.executable).parent)))
    # An unknown key is only a warning.
    assert unit.name not in run(program("systemd-analyze"), "verify", copy).stderr
    run(program("systemd-analyze"), "security", "--offline=true", "--threshold=20", copy)
    [start] = [line for line in unit.read_text().splitlines() if line.startswith("ExecStart=")]
    assert pulmonode(*start.split()[1:], "--help").returncode == 0
