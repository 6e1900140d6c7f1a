"""The summary page: warnings on top, then pictures on the left and numbers on the right."""

from collections.abc import Sequence
from functools import partial

from pulmonode.dicom_io.identity import MANUFACTURER
from pulmonode.dicom_io.objects import PARTIAL, Authoring
from pulmonode.dicom_io.pictures import charts, figures
from pulmonode.dicom_io.pictures.frame import INNER, MARGIN, Frame, flow, pages, study_time
from pulmonode.dicom_io.pictures.sheet import (
    AMBER,
    AMBER_PANEL,
    CAUTION,
    SMALL,
    Block,
    Sheet,
    gap,
    held_together,
    paragraph,
    stacked,
)
from pulmonode.dicom_io.pictures.values import lookup
from pulmonode.dicom_io.pictures.views import Scene, legend
from pulmonode.dicom_io.source import patient_and_study

LEFT_WIDTH, RIGHT_WIDTH = 532, 812
RIGHT = MARGIN + INNER - RIGHT_WIDTH
SMALLEST_PICTURE, LARGEST_PICTURE = 260, 520


def result_frame(authoring: Authoring) -> Frame:
    made = authoring.findings.provenance
    made_by = (
        f"{MANUFACTURER} {made.version} · profile {made.profile} · engine {made.engine}"
        f" · weights {made.weights_sha256[:12]}"
    )
    banner = f"PARTIAL. {PARTIAL}" if authoring.findings.partial else ""
    return Frame.of(authoring.series.header, made_by=made_by, banner=banner)


def summary_pages(authoring: Authoring, scene: Scene, frame: Frame) -> list[Sheet]:
    """One page, or as many as the warnings and scores need."""
    findings, found = authoring.findings, lookup(authoring.findings.measurements)
    warnings = flow(_warnings(authoring.notes), frame, MARGIN, 0, frame.top, frame.top)
    page, _, y, last = warnings[-1] if warnings else (0, 0, frame.top - 10, gap(0))
    y += last.height + 10
    reminder = _warnings(["Read this with the warnings that begin on page 1."] if warnings else [])
    top = frame.top + sum(block.height + 10 for block in reminder)

    now = study_time(patient_and_study(authoring.series.header))
    right = [
        figures.headline(found, RIGHT_WIDTH, partial=findings.partial),
        *figures.lung_table(found, RIGHT_WIDTH),
        *figures.change(found, now, RIGHT_WIDTH),
        *figures.scores(findings.measurements, RIGHT_WIDTH),
    ]
    if frame.bottom - y < right[0].height + right[1].height:
        page, y = page + 1, top
    room = frame.bottom - y - sum(block.height for block in right)
    right += figures.largest_lesions(found, RIGHT_WIDTH, room)
    plots = [charts.histogram(scene, LEFT_WIDTH), *charts.entropy_curve(found, LEFT_WIDTH)]
    left = [_coronal(scene, frame.bottom - y - sum(block.height for block in plots)), *plots]

    placed = [*flow(left, frame, MARGIN, page, y, top), *flow(right, frame, RIGHT, page, y, top)]
    later = sorted({each[0] for each in placed} - {each[0] for each in warnings})
    reminders = [(number, MARGIN, frame.top, block) for number in later for block in reminder]
    return pages([*warnings, *reminders, *placed], frame, "Lung analysis summary")


def _warnings(warnings: Sequence[str]) -> list[Block]:
    def draw(line: Block, first: bool, sheet: Sheet, x: int, y: int) -> None:
        sheet.fill(x, y, INNER, line.height + 4, AMBER_PANEL)
        sheet.fill(x, y, 4, line.height + 4, AMBER)
        if first:
            sheet.write(x + 14, y + 2, "⚠", CAUTION)
        line.draw(sheet, x + 42, y + 2)

    return [
        block
        for warning in warnings
        for block in held_together(
            Block(line.height + 4, partial(draw, line, number == 0))
            for number, line in enumerate(paragraph(warning, CAUTION, INNER - 54))
        )
    ]


def _coronal(scene: Scene, room: int) -> Block:
    """It shrinks, within limits, to keep the charts on its page."""
    under = stacked(
        [
            legend(scene.masks, across=True),
            *paragraph("The central slice with most opacity; chest wall dimmed.", SMALL, LEFT_WIDTH),
        ]
    )
    height = min(max(room - under.height, SMALLEST_PICTURE), LARGEST_PICTURE)
    picture = scene.coronal(LEFT_WIDTH, height).image

    def draw(sheet: Sheet, x: int, y: int) -> None:
        sheet.image.paste(picture, (x + (LEFT_WIDTH - picture.width) // 2, y))

    return stacked([Block(picture.height, draw), under])
