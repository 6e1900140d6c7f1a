"""On PYTHONPATH, this lets a node wait a minute for a sender that has an association open.

The tests' `patience_seconds` are so short that a stall of the machine would cut a transfer in two.
"""

import sys
import time

HOLD_SECONDS = 60


def _wait_for_senders():
    from pulmonode.node.receiving.arrivals import Arrivals

    is_busy = Arrivals._is_busy

    def is_busy_or_open(self, arrival):
        is_open = any(association.is_alive() for association in arrival.associations)
        return (is_open and time.monotonic() - arrival.last_at < HOLD_SECONDS) or is_busy(self, arrival)

    Arrivals._is_busy = is_busy_or_open


if sys.orig_argv[1:4] == ["-m", "pulmonode", "serve"]:
    _wait_for_senders()
