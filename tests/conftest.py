"""Fixtures that every test folder may use."""

import pytest

from tests.needs import DATA, missing
from tests.postgres import backend, postgres  # noqa: F401


@pytest.fixture(scope="session")
def data():
    """The folder of real CT."""
    if not DATA.is_dir():
        missing(f"the test data at {DATA} (set PULMONODE_TEST_DATA)")
    return DATA
