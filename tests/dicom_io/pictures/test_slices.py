import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from pulmonode.dicom_io.pictures.slices import KEY_SLICES, key_levels, key_slices, overlays
from pulmonode.dicom_io.pictures.summary import result_frame
from pulmonode.dicom_io.pictures.views import CONSOLIDATION, GROUND_GLASS, HATCH, OUTLINE, Scene
from pulmonode.findings import Masks
from pulmonode.volume import Volume
from tests.dicom_io import scans
from tests.dicom_io.pictures.reading import assert_tidy, authoring, said


def drawn(series, kind, **more):
    findings = scans.threshold_findings(series.volume, **more)
    made, scene = authoring(series, findings), Scene(series.volume, findings.masks)
    return list(overlays(made, scene) if kind is overlays else key_slices(made, scene, result_frame(made)))


def ink(sheet, colour):
    """The rows and columns of the pixels of one colour."""
    return np.nonzero((np.asarray(sheet.image) == colour).all(axis=2))


def test_the_patients_right_is_on_the_left_with_head_and_front_up_and_true_proportions(texts):
    lungs = np.zeros((40, 80, 160), np.uint8)
    lungs[4:36, 8:72, 16:144] = 1
    opacities, hu = np.zeros_like(lungs), np.full(lungs.shape, -1350, np.int16)
    # A cube of 32 mm, high up in the front of the right lung.
    cube = np.s_[26:34, 12:28, 24:56]
    opacities[cube], hu[cube] = 1, -600
    scene = Scene(Volume(hu, (4, 2, 1)), Masks(lungs, opacities))
    for sheet in (scene.axial(30, 500, 400), scene.coronal(500, 400)):
        rows, columns = ink(sheet, GROUND_GLASS)
        assert rows.max() < sheet.image.height / 2
        assert columns.max() < sheet.image.width / 2
        assert np.ptp(rows) == pytest.approx(np.ptp(columns), abs=2)
        grey_rows, grey_columns = ink(sheet, (95, 95, 95))
        assert np.median(grey_rows) == pytest.approx(rows.mean(), abs=1.5)
        assert np.median(grey_columns) == pytest.approx(columns.mean(), abs=1.5)
        marks = {each.words: each.box for each in texts[sheet]}
        assert marks["R"][2] < sheet.image.width / 2 < marks["L"][0]
        assert "A" not in marks or marks["A"][3] < marks["P"][1]


def test_how_the_slices_were_stored_changes_no_pixel(images, loaded, clean):
    turned = loaded(scans.turn(images, transpose=True, flip_rows=True, flip_columns=True))
    for (one, source), (other, same) in zip(drawn(clean, key_slices), drawn(turned, key_slices), strict=True):
        assert one.image.tobytes() == other.image.tobytes()
        assert source.dataset.SOPInstanceUID == same.dataset.SOPInstanceUID


@pytest.mark.parametrize("form", [list, scans.uneven, scans.tilt, scans.enhanced])
def test_every_source_slice_gets_one_overlay_that_names_it(images, loaded, texts, form):
    series = loaded(form(images))
    pictures = drawn(series, overlays, partial=True)
    assert [source for _, source in pictures] == sorted(series.slices, key=lambda each: -each.position[2])
    for sheet, source in pictures[::9]:
        place = (
            f"frame {source.frame + 1}"
            if form is scans.enhanced
            else f"image {source.dataset.InstanceNumber}"
        )
        assert said(texts, sheet).endswith(f"Source {place}")
        assert "PARTIAL" in said(texts, sheet)
        assert_tidy(texts, sheet)


def test_a_key_slice_shows_the_source_image_that_it_names(images, loaded, texts):
    marked = images[25]
    pixels = scans.pixels(marked).copy()
    pixels[20:42, 20:65] = -300 - marked.RescaleIntercept
    scans.set_pixels(marked, pixels)
    pictures = drawn(loaded(scans.uneven(images)), key_slices, warnings=("One.", "Two."))
    (sheet,) = (sheet for sheet, source in pictures if source.dataset.SOPInstanceUID == marked.SOPInstanceUID)
    assert len(ink(sheet, HATCH)[0]) > 20_000
    assert f"Source image {marked.InstanceNumber} " in said(texts, sheet)
    assert "2 warnings" in said(texts, sheet)
    assert_tidy(texts, *(sheet for sheet, _ in pictures))


def test_a_coronal_source_gives_axial_reformats_that_name_no_image(images, loaded, texts):
    for index, image in enumerate(images):
        image.ImageOrientationPatient, image.ImagePositionPatient = [1, 0, 0, 0, 0, -1], [0, 3 * index, 0]
    pictures = drawn(loaded(images), key_slices)
    assert [source for _, source in pictures] == [None] * KEY_SLICES
    assert "Axial reformat" in said(texts, pictures[0][0])


def test_a_lobe_is_named_inside_itself(clean, texts):
    lobes = np.zeros(clean.volume.hu.shape, np.uint8)
    lobes[:, 10:30, 10:40], lobes[:, 30:50, 45:75] = 4, 2
    masks = Masks(np.sign(lobes), lobes * 0, lobes)
    sheet = Scene(clean.volume, masks).axial(5, 600, 600)
    names = {each.words: each.box for each in texts[sheet]}
    assert max(names["RML"][2:]) < 300 < min(names["LLL"][:2])
    bare = Scene(clean.volume, dataclasses.replace(masks, lobes=None)).axial(5, 600, 600)
    assert said(texts, bare) == "R L A P"


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 3) | st.integers(0, 1000), min_size=1, max_size=80))
def test_key_slices_are_distinct_head_first_and_hold_the_worst(areas):
    opacities = np.pad(areas, 3)
    levels = key_levels(np.pad(np.ones(len(areas)), 3), opacities)
    assert levels == sorted(set(levels), reverse=True)
    assert 3 <= levels[-1] <= levels[0] < 3 + len(areas)
    assert len(levels) <= KEY_SLICES
    assert opacities[levels].max() == max(areas)


def test_clear_lungs_are_shown_at_even_levels():
    assert key_levels(np.ones(66), np.zeros(66)) == [60, 49, 38, 27, 16, 5]


def test_ground_glass_stands_apart_on_a_grey_monitor():
    grey = [Image.new("RGB", (1, 1), each).convert("L").getpixel((0, 0)) for each in (OUTLINE, CONSOLIDATION)]
    assert Image.new("RGB", (1, 1), GROUND_GLASS).convert("L").getpixel((0, 0)) - max(grey) > 64
