"""Keeping what libraries say of DICOM input, and how they fail on it, from reaching users and logs."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from pulmonode.errors import UnfitInput


@contextmanager
def hushed() -> Iterator[None]:
    """Silence pydicom, whose warnings and log lines quote values such as a birth date."""
    logger = logging.getLogger("pydicom")
    level = logger.level
    logger.setLevel(logging.CRITICAL + 1)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


@contextmanager
def unfit_if_damaged(what: str) -> Iterator[None]:
    """Parsers and codecs fail on damaged bytes in any way, and may quote them; only the type is passed on."""
    try:
        yield
    except (UnfitInput, MemoryError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:  # The RLE codec is in Rust, whose panic is no Exception.
        if isinstance(error, OSError) and error.errno:
            raise
        raise UnfitInput(f"{what} is damaged or cut short ({type(error).__name__}).") from None
