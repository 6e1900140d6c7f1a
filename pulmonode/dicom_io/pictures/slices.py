"""Axial slices with outlines: a few key ones at the page's size, or all of them, small."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from pulmonode.dicom_io.headers import frame_count, text
from pulmonode.dicom_io.objects import Authoring
from pulmonode.dicom_io.pictures.frame import INNER, MARGIN, Frame
from pulmonode.dicom_io.pictures.lettering import Style
from pulmonode.dicom_io.pictures.sheet import (
    AMBER,
    INK,
    NOTE,
    SMALL,
    STRONG,
    Sheet,
    gap,
    heading,
    paragraph,
    stacked,
)
from pulmonode.dicom_io.pictures.views import WINDOW_CENTRE, WINDOW_WIDTH, Scene, legend
from pulmonode.dicom_io.series import Series
from pulmonode.dicom_io.slices import Slice
from pulmonode.findings import RESEARCH_USE

KEY_SLICES = 6
SIDE_WIDTH = 260
OVERLAY_WIDTH, OVERLAY_HEIGHT, OVERLAY_CAPTION = 640, 576, 80

Drawn = tuple[Sheet, Slice | None]
"""A picture, and the source image that it shows."""


def key_levels(lung_voxels: NDArray, opacity_voxels: NDArray) -> list[int]:
    """Head first: in each sixth of the lungs, the slice with most opacity, or else the middle one.

    The worst zones choose first, and the others keep away, so that one lesion is not shown twice.
    """
    present = np.flatnonzero(lung_voxels)
    if not present.size:
        return []
    edges = np.linspace(present[0], present[-1] + 1, KEY_SLICES + 1).round().astype(int)
    zones = [range(start, stop) for start, stop in pairwise(edges) if stop > start]
    chosen: list[int] = []
    for zone in sorted(zones, key=lambda zone: -opacity_voxels[zone].max()):
        free = [z for z in zone if all(abs(z - other) >= len(zone) / 2 for other in chosen)]
        if free:
            middle = (zone[0] + zone[-1]) / 2
            chosen.append(min((-opacity_voxels[z], abs(z - middle), z) for z in free)[-1])
    return sorted(chosen, reverse=True)


def key_slices(authoring: Authoring, scene: Scene, frame: Frame) -> Iterator[Drawn]:
    sources = _sources(authoring.series)
    shown = np.isin(np.arange(len(scene.lung_voxels)), list(sources))
    # With uneven steps, several planes of the grid repeat one source image.
    levels = key_levels(scene.lung_voxels, scene.opacity_voxels * shown)
    room = INNER - SIDE_WIDTH - 24, frame.bottom - frame.top - 4
    count = len(authoring.notes)
    warned = f"⚠ {count} warning{'s' * (count > 1)} on the summary page" if count else ""
    for number, level in enumerate(levels, 1):
        z = min(sources, key=lambda plane: abs(plane - level))
        sheet = frame.sheet(f"Key slice {number} of {len(levels)}")
        picture = scene.axial(z, *room).image
        corner = MARGIN + (room[0] - picture.width) // 2, frame.top + (room[1] - picture.height) // 2
        sheet.image.paste(picture, corner)
        locator = scene.locator(z, SIDE_WIDTH, SIDE_WIDTH).image
        x = MARGIN + INNER - SIDE_WIDTH
        sheet.image.paste(locator, (x + (SIDE_WIDTH - locator.width) // 2, frame.top))
        window = f"Lung window, L {WINDOW_CENTRE} W {WINDOW_WIDTH}".replace("-", "−")
        stacked(
            [
                gap(10),
                *paragraph(_place(sources[z]), STRONG, SIDE_WIDTH),
                *paragraph(window, SMALL, SIDE_WIDTH),
                heading("Outlines", SIDE_WIDTH),
                legend(scene.masks, across=False),
                gap(14),
                *paragraph(
                    "Key slices favour opacity, one from each sixth of the lungs. "
                    "They do not replace the source series.",
                    SMALL,
                    SIDE_WIDTH,
                ),
                gap(14),
                *paragraph(warned, Style(NOTE.size, AMBER), SIDE_WIDTH),
            ]
        ).draw(sheet, x, frame.top + locator.height)
        yield sheet, sources[z]


def overlays(authoring: Authoring, scene: Scene) -> Iterator[Drawn]:
    """One for each source slice, head first."""
    base, middle = Sheet.blank(OVERLAY_WIDTH, OVERLAY_HEIGHT), OVERLAY_WIDTH // 2
    # Away from the corners, where viewers write their own text.
    top = OVERLAY_HEIGHT - OVERLAY_CAPTION
    legend(scene.masks, across=True).draw(base, middle - 200, top + 24)
    base.write(middle, top + 54, RESEARCH_USE, SMALL, "m")
    partial = authoring.findings.partial
    style = Style(16, AMBER, bold=True) if partial else Style(16, INK)
    for z, source in sorted(_sources(authoring.series).items(), reverse=True):
        sheet, picture = base.copy(), scene.axial(z, OVERLAY_WIDTH, top).image
        sheet.image.paste(picture, (middle - picture.width // 2, (top - picture.height) // 2))
        caption = f"{'PARTIAL: lungs cut off · ' * partial}{_place(source)}"
        paragraph(caption, style, OVERLAY_WIDTH, "m")[0].draw(sheet, 0, top + 4)
        yield sheet, source


def _sources(series: Series) -> dict[int, Slice | None]:
    """The source image of each axial plane that has one. A coronal or sagittal source has none."""
    planes, stack = len(series.volume.hu), series.stack
    if stack.orientation.axes[0] != 0:
        return dict.fromkeys(range(planes))
    numbered = np.broadcast_to(np.arange(planes, dtype=np.uint16)[:, None, None], series.volume.hu.shape)
    return dict(zip(stack.to_stored(numbered)[:, 0, 0].tolist(), series.slices, strict=True))


def _place(source: Slice | None) -> str:
    if source is None:
        return "Axial reformat"
    if frame_count(source.dataset) > 1:
        return f"Source frame {source.frame + 1}"
    number = text(source.dataset, "InstanceNumber")[:12]
    return f"Source image {number}" if number else f"Source z = {source.position[2]:.1f} mm"
