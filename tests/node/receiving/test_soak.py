from benchmarks.soak import soak
from tests.node.mishaps import unhurried


@unhurried()
def test_many_senders_and_bare_connections_lose_nothing_and_leave_nothing_behind(tmp_path):
    assert soak(tmp_path, series=40, connections=2000, rounds=2) == []
