"""Fixtures that every test folder may use."""

import os

import pytest

from tests.needs import DATA, missing
from tests.postgres import backend, postgres  # noqa: F401

# Idle threads that spin would take the cores from the other test processes.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")


@pytest.fixture(scope="session")
def data():
    """The folder of real CT."""
    if not DATA.is_dir():
        missing(f"the test data at {DATA} (set PULMONODE_TEST_DATA)")
    return DATA
