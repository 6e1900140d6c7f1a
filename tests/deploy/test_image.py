"""The Dockerfile's own commands, and the compose files' services, without a container engine."""

import json
import re
import shutil
from pathlib import Path

import pytest

from pulmonode.dicom_io.synthetic import write_ct_series
from pulmonode.phantom import make_phantom
from tests.deploy.containers import Image, Stack, compose, run
from tests.needs import program
from tests.postgres import postgres_program

PASSWORD = "a-password-for-this-test"
LOGIN = ("--user", f"admin:{PASSWORD}")
# What the PostgreSQL image makes of its variables.
POSTGRES = """
echo "$POSTGRES_PASSWORD" > /tmp/password
$0/initdb -D /tmp/data -U "$POSTGRES_USER" --pwfile /tmp/password -A scram-sha-256 -E UTF8 --no-sync
echo "CREATE DATABASE $POSTGRES_DB" | $0/postgres --single -D /tmp/data postgres
echo "host all all all scram-sha-256" >> /tmp/data/pg_hba.conf
exec $0/postgres -D /tmp/data -h postgres -k "" -F
"""


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    yield Image(folder).build()
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def trial(image, tmp_path_factory):
    model = compose("compose.yaml", ORTHANC_PASSWORD=PASSWORD)
    with Stack(model, image, tmp_path_factory.mktemp("trial")) as stack:
        stack.start_from_debian("orthanc", program("Orthanc"))
        stack.start("node")
        stack.wait_for(lambda: "Ready to analyse" in stack.log("node"), "a warm node")
        stack.wait_for(lambda: stack.curl(8042, "/system")[0], "Orthanc")
        yield stack


def route_a_scan(stack, folder):
    """Returns the job, and the modalities that its study then has in Orthanc."""
    files = write_ct_series(make_phantom((5.0, 2.5, 2.5)), folder)
    run(*stack.inside, program("storescu"), "-aec", "ORTHANC", stack.addresses["orthanc"], 4242, *files)
    stack.wait_for(
        lambda: re.search(r"job 1 (delivered|refused|failed|skipped)", stack.log("node")), "the job"
    )
    [job] = json.loads(stack.execute("node", "pulmonode", "jobs", "list", "--json").stdout)
    series = json.loads(stack.curl(8042, "/series?expand", *LOGIN)[1])
    return job, {each["MainDicomTags"]["Modality"] for each in series}


@pytest.fixture(scope="module")
def routed(trial, tmp_path_factory):
    return route_a_scan(trial, tmp_path_factory.mktemp("scan"))


def files_in(folder):
    return {path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}


def test_the_wheel_runs_the_demo_with_no_network(image):
    assert "delivered" in image.output["pulmonode demo"]


def test_the_wheel_holds_every_file_of_the_package(image):
    [installed] = image.root.glob("opt/pulmonode/lib/*/site-packages/pulmonode")
    assert files_in(image.context / "pulmonode").keys() == files_in(installed).keys()


def test_the_image_holds_no_password_key_or_settings(image):
    assert not files_in(image.root / "var/lib/pulmonode")


def test_the_node_runs_without_privileges_and_cannot_change_its_code(trial):
    assert 0 not in trial.process("node").uids()
    for path in ("/opt/pulmonode/bin/pulmonode", "pulmonode.yaml"):
        assert trial.execute("node", "touch", path, check=False).returncode == 1


def test_orthanc_routes_a_scan_and_gets_its_results(trial, routed):
    assert "FAILED" not in trial.execute("node", "pulmonode", "check").stdout
    job, modalities = routed
    assert job["state"] == "delivered"
    assert modalities == {"CT", "SEG", "SR", "OT"}


@pytest.mark.usefixtures("routed")
def test_the_pseudonyms_key_is_kept_in_the_volume(trial):
    trial.execute("node", "pulmonode", "export", "--config", "pulmonode.yaml", "--out", "/tmp/table.csv")
    assert list(trial.volume("node", "/var/lib/pulmonode").rglob("pseudonym.key"))


@pytest.mark.usefixtures("routed")
def test_the_node_needs_no_kernel_that_the_image_lacks(trial, image):
    cache = "/var/cache/pulmonode"
    used = trial.volume(f"node{cache}".replace("/", "-"), cache) / "numba"
    built = files_in(image.root / cache[1:] / "numba")
    assert built
    assert {name: path.stat().st_mtime for name, path in files_in(used).items()} == {
        name: path.stat().st_mtime for name, path in built.items()
    }


@pytest.mark.parametrize("login", [(), ("--user", "orthanc:orthanc"), ("--user", "admin:")])
def test_orthanc_has_no_default_password(trial, login):
    assert trial.curl(8042, "/system", *login)[0] == 401


def test_the_page_opens_with_a_password_that_outlasts_a_restart(trial, tmp_path):
    assert trial.curl(8112, "/login")[0] == 503
    password = re.search(r"not shown again: (\S+)", trial.execute("node", "pulmonode", "password").stdout)[1]
    assert trial.health("node").returncode == 0

    assert trial.stop("node") == 0
    assert trial.health("node").returncode == 1
    trial.start("node")
    trial.wait_for(lambda: trial.health("node").returncode == 0, "a healthy node")

    cookies = ("--cookie", tmp_path / "cookies", "--cookie-jar", tmp_path / "cookies")
    assert trial.curl(8112, "/login", *cookies, "--data", f"user=admin&password={password}")[0] == 303
    assert trial.curl(8112, "/", *cookies)[0] == 200
    assert trial.curl(8112, "/", *cookies, source=trial.addresses["orthanc"])[0] == 403


def test_a_worker_analyses_what_the_node_receives(image, tmp_path):
    model = compose(
        "compose.yaml", "compose.workers.yaml", ORTHANC_PASSWORD=PASSWORD, DATABASE_PASSWORD="another"
    )
    with Stack(model, image, tmp_path) as stack:
        stack.start("node")
        stack.start("worker")
        stack.start_from_debian("postgres", "sh", "-ec", POSTGRES, Path(postgres_program("initdb")).parent)
        stack.start_from_debian("orthanc", program("Orthanc"))
        for name in ("node", "worker"):
            stack.wait_for(lambda name=name: stack.health(name).returncode == 0, f"a healthy {name}")
        stack.wait_for(lambda: stack.curl(8042, "/system")[0], "Orthanc")
        job, modalities = route_a_scan(stack, tmp_path / "scan")
        assert job["state"] == "delivered"
        assert modalities == {"CT", "SEG", "SR", "OT"}
        assert "by a worker on worker" in stack.log("node")
        assert stack.stop("worker") == 0
        assert stack.health("worker").returncode == 1
