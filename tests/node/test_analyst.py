"""The limits on the analysis process."""

from contextlib import contextmanager

import pytest

from pulmonode.config.analysis import AnalysisSettings
from pulmonode.config.scores import Scoring
from pulmonode.node.analyst import Analyst
from pulmonode.node.messages import Request, Start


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
    assert outcome.kind == "later"
    assert "gone.yaml cannot be read" in outcome.reason
