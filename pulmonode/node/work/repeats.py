"""Loading a series that may have come before. It runs in the analysis process."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from pulmonode.dicom_io.series import Series, load_series
from pulmonode.errors import UnfitInput
from pulmonode.node.work.messages import Request
from pulmonode.progress import Progress


def load(request: Request, progress: Progress) -> tuple[Series, list[Path]]:
    """The series, and the results that bear on it: both as they were the first time, if only copies came.

    A copy by another route may have UIDs or study attributes of its own, which would give a second result.
    """
    series, standing = load_series(request.files, progress=progress), request.standing
    if not standing or len(series.slices) != standing.digest.slices:
        return series, request.earlier
    if standing.files and set(standing.files) < set(request.files):
        with suppress(UnfitInput, FileNotFoundError):
            first = load_series(standing.files)
            if _is_same_scan(first, series):
                return first, standing.earlier
    return series, request.earlier


def _is_same_scan(one: Series, other: Series) -> bool:
    return (
        one.lossy == other.lossy
        and np.array_equal(one.volume.hu, other.volume.hu)
        and np.allclose(one.stack.affine, other.stack.affine, atol=0.01)
    )
