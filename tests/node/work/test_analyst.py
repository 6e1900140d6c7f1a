"""The limits on the analysis process."""

from contextlib import contextmanager

import psutil
import pytest

from pulmonode.config.analysis import AnalysisSettings
from pulmonode.config.scores import Scoring
from pulmonode.errors import TryLater
from pulmonode.node.work import analyst as analyst_module
from pulmonode.node.work import child_process
from pulmonode.node.work.analyst import Analyst
from pulmonode.node.work.messages import Request, Start
from tests.node.mishaps import sabotaged, small_chest
from tests.peers import Scan


@contextmanager
def analyst(*profiles, **limits):
    started = Analyst(AnalysisSettings(**limits), Start(profiles=profiles, scoring=Scoring()))
    try:
        yield started
    finally:
        started.stop()


@pytest.mark.parametrize("limit", [{"time_limit_seconds": 0.01}, {"memory_limit_gb": 0.01}])
def test_an_analysis_past_a_limit_is_ended_and_the_setting_named(limit, phantom_files, tmp_path):
    request = Request(files=phantom_files, out=tmp_path / "out", profile="default")
    with analyst(**limit) as started:
        outcome = started.analyse(request, lambda step: None)
    assert outcome.kind == "crashed"
    assert f"analysis.{next(iter(limit))}" in outcome.reason


def test_a_process_that_cannot_start_is_not_the_fault_of_the_series(tmp_path):
    with analyst(str(tmp_path / "gone.yaml")) as started:
        outcome = started.analyse(Request(files=[], out=tmp_path, profile="default"), lambda step: None)
        assert (started.cannot_start, started.is_ready) == (True, False)
    assert outcome.kind == "later"
    assert "gone.yaml cannot be read" in outcome.reason


@pytest.fixture(scope="module")
def meeting(tmp_path_factory):
    """Makes a request that meets a planted fault."""
    chest = small_chest(tmp_path_factory.mktemp("chest"))

    def request(fault):
        folder = tmp_path_factory.mktemp("scan")
        scan = Scan.copy_of(chest, folder, StudyDescription=fault)
        return Request(files=scan.files, out=folder / "out", profile="default")

    with sabotaged():
        yield request


def test_a_kill_is_the_series_fault_only_if_the_kernel_ran_out_of_memory(meeting, tmp_path, monkeypatch):
    monkeypatch.setattr(child_process, "VMSTAT", vmstat := tmp_path / "vmstat")
    vmstat.write_text("nr_free_pages 1\noom_kill 4\n")
    with analyst() as started:
        outside = started.analyse(meeting("kill the child"), lambda step: None)
        (tmp_path / "next").write_text("nr_free_pages 1\noom_kill 5\n")
        once = iter([lambda: (tmp_path / "next").replace(vmstat)])
        kernel = started.analyse(meeting("kill the child"), lambda step: next(once, lambda: None)())
    assert (outside.was_killed, outside.kind) == (True, "later")
    assert (kernel.kind, kernel.reason) == (
        "crashed",
        "The machine ran out of memory, and killed the analysis.",
    )


def test_memory_that_one_series_leaves_does_not_count_against_the_next(meeting, monkeypatch):
    """Each leaves 0.3 GB, so the three together are far over the limit."""
    monkeypatch.setattr(analyst_module, "MAX_LEFTOVER_BYTES", 800_000_000)
    before = set(psutil.Process().children())
    with analyst() as started:
        started.prepare("default")
        (child,) = set(psutil.Process().children()) - before
        limit_gb = child.memory_info().rss / 1e9 + 0.45
    with analyst(memory_limit_gb=limit_gb) as started:
        generations = [started.generation]
        for _ in range(3):
            assert started.analyse(meeting("hoard"), lambda step: None).kind == "skipped"
            generations.append(started.generation)
    assert generations[0] == generations[1] == generations[2] != generations[3]


def test_a_start_that_waits_for_the_check_of_the_models_can_be_broken_off():
    before = set(psutil.Process().children())
    with pytest.raises(TryLater):
        Analyst(AnalysisSettings(), Start(profiles=["default"], scoring=Scoring(), check=True), lambda: False)
    assert set(psutil.Process().children()) - before == set()


def test_weights_replaced_under_the_node_are_announced_also_when_a_crash_loads_them(
    meeting, tmp_path, caplog
):
    (weights := tmp_path / "site.json").write_text("1")
    (profile := tmp_path / "site.yaml").write_text(
        "segmentation: {opacities: {engine: kmeans, weights: site.json}}"
    )
    with analyst(str(profile)) as started:
        started.prepare(str(profile))
        assert (started.cannot_start, started.is_ready) == (False, True)
        first = started.generation
        started.prepare(str(profile))
        assert (started.generation, caplog.text.count("have changed")) == (first, 0)
        weights.write_text("22")
        started.prepare(str(profile))
        assert (started.generation == first, caplog.text.count("have changed")) == (False, 1)
        weights.write_text("333")
        started.analyse(meeting("abort"), lambda step: None)
        assert caplog.text.count("have changed") == 2
