"""Keeping a long-lived process as small as the work in hand."""

import ctypes
import sys


def give_back_memory() -> None:
    """glibc keeps freed blocks that are under 32 MB, apart for each thread: hundreds of MB after a scan."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
