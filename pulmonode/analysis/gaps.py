"""Whether the slices that a scan lacks can have held lung."""

from pulmonode.analysis.grid import bounding_box
from pulmonode.errors import IncompleteSeries
from pulmonode.volume import Gap, Labels, Volume, name_gaps

# A newborn's lungs are longer and wider than this.
HIDING_MM = 30.0


def require_lungs_clear_of_gaps(volume: Volume, lungs: Labels) -> None:
    """The slices on both sides of a gap must lie beyond the lungs, which shows that they end before it."""
    if volume.gaps and (box := bounding_box(lungs)):
        inside = [
            gap for gap in volume.gaps if gap.after >= box[gap.axis].start and gap.before < box[gap.axis].stop
        ]
        _refuse("Slices are missing in the lungs", inside)


def require_no_hiding_place(volume: Volume, axes: tuple[int, ...] = (0, 1, 2)) -> None:
    """For a lung that was not found: no gap along `axes` may be long enough to hold it."""
    long = [
        gap
        for gap in volume.gaps
        if gap.axis in axes and (gap.after - gap.before) * volume.spacing_mm[gap.axis] > HIDING_MM
    ]
    _refuse("Slices are missing where a lung may lie", long)


def gap_warnings(volume: Volume) -> list[str]:
    named = name_gaps([gap.words for gap in volume.gaps])
    return [f"Slices are missing outside the lungs, where nothing is measured: {named}."] if named else []


def _refuse(cause: str, gaps: list[Gap]) -> None:
    if gaps:
        raise IncompleteSeries(f"{cause}. Gaps: {name_gaps([gap.words for gap in gaps])}.") from None
