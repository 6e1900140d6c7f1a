"""The command, from results to a cohort that training can use."""

import io
import json
import sys

import pandas as pd
import pytest

from pulmonode.cli.main import run
from pulmonode.errors import SettingsError, UnfitInput
from pulmonode.node.store.database import Database
from pulmonode.node.store.tables import Job, JobState
from pulmonode.tables.ids import KEY_VARIABLE
from pulmonode.training.cohort import Target, load_cohort
from tests.tables import results

ROLES = ("--role", "sharp=b7*|LUNG", "--role", "soft=B3*")


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return results.template(tmp_path_factory.mktemp("template"))


@pytest.fixture
def add(template, tmp_path):
    return lambda *values, folder="results", **changes: results.write(
        template, tmp_path / folder, *values, **changes
    )


@pytest.fixture
def export(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(KEY_VARIABLE, str(tmp_path / "home/key"))

    def call(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["pulmonode", "export", *arguments])
        with pytest.raises(SystemExit) as stop:
            run()
        said = capsys.readouterr()
        assert stop.value.code == status, said.err
        return said

    return call


@pytest.fixture
def cohort(add, tmp_path):
    """Three patients, whose outcomes went through a spreadsheet that dropped the zeros."""
    for volume, patient in enumerate(("000071", "000072", "AB-73"), 1):
        add(patient, volume)
    (tmp_path / "outcomes.csv").write_text("MRN;died\nab-73;yes\n72;no\n71;yes\n74;no\n")
    return lambda name, **options: load_cohort(
        tmp_path / name, tmp_path / "outcomes.csv", Target("died"), **options
    )


def table(said):
    return pd.read_csv(io.StringIO(said.out), dtype={"patient": str})


@pytest.mark.parametrize("name", ["table.csv", "table.parquet", "table.xlsx"])
def test_the_default_table_joins_to_real_ids_with_no_option(export, cohort, template, name):
    export("results", "--out", name.replace("xlsx", "csv"))
    if name.endswith("xlsx"):
        pd.read_csv("table.csv").to_excel(name, index=False)
    found = cohort(name)
    assert list(found.features) == ["lungs.volume", "lungs.mean_attenuation"]
    assert dict(zip(found.features["lungs.volume"], found.outcome, strict=True)) == {1: 1, 2: 0, 3: 1}
    assert all(patient.startswith("pn-") for patient in found.patients)
    assert (found.rows, found.extraction) == ("study", {"": template["extraction"]})
    assert found.scans.iloc[0].tolist() == ["=ACME", "B30f", 2.0, False]


def test_identifiers_appear_only_on_request(export, add, tmp_path):
    add("X0071", 1)
    add("X0071", 2, study="2", day="20210324")
    hidden, shown = export("results"), export("results", "--identifiers")
    for identifier in ("X0071", "Doe", "1960-01-02", "2021-03-14", "ACC", f"1.{int.from_bytes(b'X0071')}."):
        assert identifier in shown.out
        assert identifier not in hidden.out + hidden.err
    assert "2021-01-02" not in hidden.out
    assert export("results").out == hidden.out
    assert table(hidden)[["days_since_first_study", "age", "lungs.volume"]].to_numpy().tolist() == [
        [0, 61, 1],
        [10, 61, 2],
    ]
    assert table(hidden)["scanner"].tolist() == ["'=ACME"] * 2
    assert (tmp_path / "home/key").stat().st_mode & 0o077 == 0


def test_another_key_gives_other_pseudonyms_and_is_asked_for(export, cohort, tmp_path):
    export("results", "--key", "other", "--out", "table.csv")
    with pytest.raises(SettingsError, match="no key at"):
        cohort("table.csv")
    assert not set(table(export("results"))["patient"]) & set(pd.read_csv("table.csv")["patient"])
    with pytest.raises(SettingsError, match="another key"):
        cohort("table.csv")
    assert cohort("table.csv", key_file=tmp_path / "other").counts["used"] == 3


def test_lesions_get_a_row_each(export, cohort):
    export("results", "--rows", "lesion", "--out", "table.csv")
    found = cohort("table.csv")
    assert (found.rows, len(set(found.patients))) == ("lesion", 3)
    assert found.labels["lesion"].tolist() == ["1", "2"] * 3
    assert found.features[:2].to_dict("list") == {
        "lesion.volume": [2.5, 1.5],
        "lesion.distribution=peripheral": [1, 0],
        "lesion.distribution=diffuse": [0, 0],
    }


def test_a_study_is_its_thinnest_whole_series(export, add):
    add("A", 1, series="1", slice_thickness_mm=5)
    add("A", 2, series="2", slice_thickness_mm=1)
    add("A", 3, series="3", slice_thickness_mm=0.5, partial=True)
    said = export("results")
    assert table(said)["lungs.volume"].tolist() == [2]
    assert "Further series of a study (--role puts them side by side): 2" in said.err


def test_two_reconstructions_stand_side_by_side(export, cohort, add, template):
    add("000071", 10, series="2", kernel="B70f")
    add("000072", 20, series="2", kernel="Lung")
    assert "for every role: 1, left out" in export("results", *ROLES, "--out", "table.csv").err
    found = cohort("table.csv")
    assert sorted(found.features[["sharp:lungs.volume", "soft:lungs.volume"]].to_numpy().tolist()) == [
        [10, 1],
        [20, 2],
    ]
    assert found.roles == {"sharp": "b7*|LUNG", "soft": "B3*"}
    assert found.extraction == dict.fromkeys(found.roles, template["extraction"])


def test_training_takes_neither_cut_lungs_nor_mixed_settings(export, cohort, add):
    add("74", 4, partial=True)
    add("AB-73", 3, profile="other", extraction={"format": 1})
    assert "not all measured in the same way" in export("results", "--out", "table.csv").err
    with pytest.raises(UnfitInput, match="not all measured in the same way"):
        cohort("table.csv")
    export("results", "--profile", "default", "--out", "table.csv")
    found = cohort("table.csv")
    assert (sorted(found.features["lungs.volume"]), found.counts["partial_rows"]) == ([1, 2], 1)


def test_a_result_that_analyze_has_since_refused_or_not_finished_stays_out(export, add):
    add("A", 1)
    refused, draft = add("B", 2).parent, add("C", 3).parent
    refused.with_name(f"{refused.name}.not-analysed.json").write_text("{}")
    draft.rename(draft.with_name(f".{draft.name}.draft"))
    assert table(export("results"))["lungs.volume"].tolist() == [1]


def test_a_node_gives_the_last_finished_result_of_each_series(export, add, tmp_path):
    (tmp_path / "pulmonode.yaml").write_text(
        "destinations: {pacs: {ae_title: P, host: 127.0.0.1, port: 4242}}"
    )
    (tmp_path / "data/results").mkdir(parents=True)
    (tmp_path / "data/node.lock").touch()
    database = Database(tmp_path / "data/jobs.sqlite")
    database.migrate()
    jobs = [
        ("A", 1, JobState.DELIVERED),
        ("A", 2, JobState.DELIVERING),
        ("B", 3, JobState.WAITING),
        ("C", 4, JobState.DELIVERED),
        ("C", None, JobState.REFUSED),
    ]
    with database.writing() as session:
        for patient, volume, state in jobs:
            job = Job(sender="S", called="P", study_uid=patient, series_uid=patient, received_at=0)
            job.move(state, "")
            if volume:
                job.result_uid = str(volume)
                add(patient, volume).parent.rename(tmp_path / "data/results" / job.result_uid)
            session.add(job)
    database.close()
    assert table(export("--identifiers"))[["patient", "lungs.volume"]].to_numpy().tolist() == [["A", 2]]
    for folder in ("data", "data/results"):
        assert "--config" in export(folder, status=2).err


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["missing"], 2, "no folder"),
        (["results", "--out", "table.xlsx"], 2, ".csv or .parquet"),
        (["results", "--role", "sharp"], 2, "NAME=KERNEL"),
        (["results", "--profile", "lesions"], 2, "They have 'default'"),
        (["results", "--rows", "lesion", *ROLES], 2, "--rows study"),
        (["results", *ROLES], 3, "The kernels are 'B30f'"),
        (["results", "--rows", "slice"], 3, "for a slice"),
    ],
)
def test_a_wrong_call_names_its_cause(export, add, arguments, status, message):
    add("A", 1)
    said = export(*arguments, status=status)
    assert (said.out, message in said.err) == ("", True)


@pytest.mark.parametrize(("text", "cause"), [("{", "damaged"), (json.dumps({"format": 99}), "later release")])
def test_an_unreadable_result_is_named(export, add, text, cause):
    path = add("A", 1)
    path.write_text(text)
    said = export("results", status=3).err
    assert cause in said
    assert path.parent.name in said
