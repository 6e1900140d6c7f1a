"""A data folder and its database stay together, and move together from SQLite to PostgreSQL."""

from pathlib import Path

import pytest
from sqlalchemy import select

from pulmonode.errors import SettingsError
from pulmonode.node.admin.history import History
from pulmonode.node.housekeeping.removal import forget
from pulmonode.node.store import audit
from pulmonode.node.store.tables import Base, Match, Pull, Retrieval, Search
from tests.node.desk import open_desk


def rows(desk):
    with desk.database.reading() as session:
        return {
            table.name: session.execute(select(table).order_by(*table.primary_key)).all()
            for table in Base.metadata.sorted_tables
            if table.name not in ("node", "workers")
        }


@pytest.fixture
def before(tmp_path):
    """The rows of a node on SQLite, which has some in every table."""
    with open_desk(tmp_path) as desk:
        desk.delivered(description="a\0b", digest={"lung_ml": 1.5}), desk.analysed(), desk.add("queued")
        gone = desk.add("skipped")
        with desk.database.writing() as session:
            forget(session, [gone])
            audit.record(session, audit.Act.PURGED, audit.Actor("ida"), gone)
            for row in (
                Retrieval(at=1, who="ida", address=""),
                Search(retrieval_id=1, label="row 1", query={"PatientID": "P1"}),
                Pull(key="k", state="waiting", retrieval_id=1),
                Match(search_id=1, pull_id=1),
            ):
                session.add(row)
                session.flush()
        assert all(rows(desk).values())
        return rows(desk)


@pytest.mark.parametrize("crash_at", [None, "write_text", "rename"])
def test_every_row_moves_along_also_through_a_crash(tmp_path, postgres, before, monkeypatch, crash_at):
    database = postgres.create()
    if crash_at:
        original = getattr(Path, crash_at)

        def crash(path, *arguments):
            if path.name in ("database.id", "jobs.sqlite"):
                raise KeyboardInterrupt
            return original(path, *arguments)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            patch.setattr(Path, crash_at, crash)
            with open_desk(tmp_path, database=database):
                pass
    with open_desk(tmp_path, database=database) as desk:
        assert rows(desk) == before
        assert (desk.data.database.exists(), desk.data.former_database.exists()) == (False, True)
        desk.tidy(0)
        assert (len(desk.result_files()), desk.analysed()) == (6, 5)


def test_no_node_or_command_runs_on_a_folder_with_other_tables(tmp_path, postgres, before):
    database = postgres.create()
    with open_desk(tmp_path, database=database) as desk:
        desk.configure(data_dir="elsewhere")
        with pytest.raises(SettingsError, match="not the folder that goes with"):
            History.of(desk.settings)
    for settings, cause in (
        ({}, "are in PostgreSQL"),
        ({"database": postgres.create()}, "would be deleted"),
        ({"database": database, "data_dir": "elsewhere"}, "not the folder that goes with"),
    ):
        with pytest.raises(SettingsError, match=cause), open_desk(tmp_path, **settings):
            pass
    with open_desk(tmp_path, database=database) as desk:
        assert rows(desk) == before
