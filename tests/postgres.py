"""Debian's PostgreSQL, started on loopback for the tests."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from tests.needs import missing

PASSWORD = "S3cret pass:w@rd/%7Z"


def postgres_program(name):
    found = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return str(found[-1]) if found else shutil.which(name) or missing("PostgreSQL's server")


class Postgres:
    """The node's user owns its database, and is no superuser."""

    def __init__(self, *, durable=False):
        from tests.peers import free_port

        self.port, self._durable = free_port(), durable
        # It refuses to run as root, and the other user cannot enter pytest's folders.
        self._user = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}

    def __enter__(self):
        initdb = postgres_program("initdb")
        self.folder = Path(tempfile.mkdtemp(prefix="pulmonode-postgres-"))
        (self.folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self.folder, self._user["user"])
        command = [initdb, "-D", "data", "-U", "admin", "--pwfile=password", "-A", "scram-sha-256"]
        command += ["-E", "UTF8", "--locale=C", "--no-sync"]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True, **self._user)
        self.start()
        self.run(f"CREATE USER pulmonode PASSWORD '{PASSWORD}'")
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        import psycopg

        from tests.peers import wait_for

        command = [
            postgres_program("postgres"),
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            str(self.port),
            "-k",
            "",
        ]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                command + ([] if self._durable else ["-F"]), cwd=self.folder, stderr=log, **self._user
            )

        def answers():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            with suppress(psycopg.OperationalError):
                return self.run("SELECT 1")
            return None

        wait_for(answers, "PostgreSQL", 60)

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait(60)

    def connect(self, name="postgres", **more):
        import psycopg

        return psycopg.connect(
            host="127.0.0.1", port=self.port, user="admin", password=PASSWORD, dbname=name, **more
        )

    def run(self, statement, name="postgres"):
        with self.connect(name, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def create(self, options=""):
        """The `database` block of the settings, for a new and empty database."""
        name = f"test_{secrets.token_hex(4)}"
        self.run(f"CREATE DATABASE {name} OWNER pulmonode {options}")
        password = {"file": str(self.folder / "password")}
        return {"host": "127.0.0.1", "port": self.port, "name": name, "password": password}

    def holds(self, name, text):
        """The files of a database that hold some text."""
        self.run("CHECKPOINT")
        ((number,),) = self.run(f"SELECT oid FROM pg_database WHERE datname = '{name}'")
        files = (self.folder / f"data/base/{number}").iterdir()
        return [path.name for path in files if text.encode() in path.read_bytes()]


def only_on(name):
    """For a test of what is particular to one database."""
    return pytest.mark.parametrize("backend", [name], indirect=True)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def backend(request):
    """Settings that put the job table in each database in turn."""
    if request.param == "sqlite":
        yield {}
        return
    server = request.getfixturevalue("postgres")
    database = server.create()
    yield {"database": database}
    server.run(f"DROP DATABASE {database['name']} WITH (FORCE)")
