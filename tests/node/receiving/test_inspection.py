"""Our walk over a data set, against pydicom's reading of the same bytes."""

import random
import struct
import zlib
from collections import Counter
from io import BytesIO
from pathlib import Path

import pydicom
import pytest
from pydicom import Dataset, dcmread, uid
from pynetdicom.dsutils import decode, encode, split_dataset

from pulmonode.dicom_io.limits import MAX_NESTING
from pulmonode.node.receiving import inspection
from pulmonode.node.receiving.inspection import Damaged, OverLimit, inspect
from tests.node.front import encoded, image, long_element

IMPLICIT, EXPLICIT = uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian
SYNTAXES = [IMPLICIT, EXPLICIT, uid.ExplicitVRBigEndian, uid.DeflatedExplicitVRLittleEndian]
UIDS, UNDEFINED = ("1.1", "1.1.1", "1.2.3"), 0xFFFFFFFF
HEADER = encoded(image(SOPInstanceUID="1.2.3"))
IMPLICIT_HEADER = encode(image(SOPInstanceUID="1.2.3"), is_implicit_vr=True, is_little_endian=True)
PIXELS = long_element(0x7FE00010, b"OW", 4) + bytes(4)
ITEM_END, SEQUENCE_END = (struct.pack("<HHL", 0xFFFE, element, 0) for element in (0xE00D, 0xE0DD))


def walk(content, syntax, rng=None, *, max_bytes=1 << 32):
    cuts = sorted(rng.choices(range(len(content) + 1), k=rng.choice([0, 3, 200]))) if rng else []
    spans = zip([0, *cuts], [*cuts, len(content)], strict=True)
    pieces = (memoryview(content)[start:stop] for start, stop in spans if stop > start)
    found = inspect(pieces, syntax, is_ct=True, max_bytes=max_bytes)
    assert next(pieces, None) is None, "what is not taken is not stored"
    return found


def encode_in(dataset, syntax):
    return encode(dataset, syntax.is_implicit_VR, syntax.is_little_endian, syntax.is_deflated)


def with_sequences(depth, rng):
    """Each item names another series, and each length is defined or not."""
    outer = dataset = image(SOPInstanceUID="1.2.3", BitsAllocated=16, PixelData=bytes(100))
    for _ in range(depth):
        inner = Dataset()
        inner.SeriesInstanceUID, inner.is_undefined_length_sequence_item = "9.9", rng.random() < 0.5
        keyword = rng.choice(["ReferencedImageSequence", "ContentSequence"])
        setattr(outer, keyword, [Dataset(), inner])
        outer[keyword].is_undefined_length = rng.random() < 0.5
        outer = inner
    return dataset


def test_real_files_give_the_uids_that_pydicom_reads(data):
    rng, folders = random.Random(0), [data / "single", data / "syntaxes"]
    paths = [path for folder in folders for path in sorted(folder.iterdir())]
    paths += [
        min(entry.iterdir()) if entry.is_dir() else entry for entry in sorted((data / "series").iterdir())
    ]
    for path in paths:
        read = dcmread(path)
        found = walk(path.read_bytes()[split_dataset(path)[1] :], read.file_meta.TransferSyntaxUID, rng)
        assert found == (read.StudyInstanceUID, read.SeriesInstanceUID, read.SOPInstanceUID), path.name


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_of_pydicoms_own_odd_files_only_the_truncated_are_refused():
    rng, taken, refused = random.Random(0), 0, set()
    for path in sorted((Path(pydicom.__file__).parent / "data").rglob("*.dcm")):
        read = dcmread(path, force=True)
        if read.preamble and (syntax := read.file_meta.get("TransferSyntaxUID")):
            try:
                found = walk(path.read_bytes()[split_dataset(path)[1] :], syntax, rng)
            except Damaged:
                refused.add(path.name)
                continue
            assert found == tuple(read.get(f"{of}InstanceUID") or "" for of in ("Study", "Series", "SOP")), (
                path
            )
            taken += 1
    assert (refused, taken > 80) == ({"MR_truncated.dcm", "rtplan_truncated.dcm"}, True)


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_nesting_is_measured_in_every_encoding(syntax):
    rng = random.Random(1)
    for depth in (0, 1, 2, 3, 5, MAX_NESTING, MAX_NESTING):
        assert walk(encode_in(with_sequences(depth, rng), syntax), syntax, rng) == UIDS
    with pytest.raises(OverLimit, match="nested"):
        walk(encode_in(with_sequences(MAX_NESTING + 1, rng), syntax), syntax, rng)


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_no_cut_inside_the_pixels_or_a_sequence_goes_unnoticed(syntax):
    dataset = with_sequences(4, random.Random(2))
    for _ in range(2):
        content = encode_in(dataset, syntax)
        # The deflated stream may end in a byte of padding.
        for lost in range(1 + syntax.is_deflated, 40):
            with pytest.raises(Damaged, match="cut short"):
                walk(content[:-lost], syntax)
        dataset = with_sequences(0, None)
        del dataset.PixelData
        dataset.ContentSequence = [with_sequences(3, random.Random(3))]


def item(content):
    return struct.pack("<HHL", 0xFFFE, 0xE000, len(content)) + content


@pytest.mark.parametrize(
    ("content", "syntax"),
    [
        (HEADER, IMPLICIT),
        (IMPLICIT_HEADER, EXPLICIT),
        (HEADER + bytes(22), EXPLICIT),
        (HEADER + PIXELS + b"\r\n\x1a", EXPLICIT),
        (HEADER + PIXELS + long_element(0xFFFCFFFC, b"OB", 6) + bytes(6), EXPLICIT),
        (struct.pack("<HH2sHL", 8, 0, b"UL", 4, 999_999) + HEADER, EXPLICIT),
        (PIXELS + long_element(0x00091001, b"UN", 3) + b"odd" + HEADER, EXPLICIT),
        (
            HEADER + long_element(0x0040A730, b"SQ", UNDEFINED) + item(HEADER) + ITEM_END + SEQUENCE_END,
            EXPLICIT,
        ),
        (
            struct.pack("<HHL", 7, 0x1001, UNDEFINED)
            + item(IMPLICIT_HEADER)
            + SEQUENCE_END
            + IMPLICIT_HEADER,
            IMPLICIT,
        ),
        (long_element(0x00081140, b"SQ", 10) + b"not items." + HEADER, EXPLICIT),
        (
            long_element(0x00071001, b"UN", UNDEFINED)
            + item(encode_in(image(series="9.9", SOPInstanceUID="9.9.9"), IMPLICIT))
            + SEQUENCE_END
            + HEADER,
            EXPLICIT,
        ),
    ],
    ids=[
        *("not implicit", "not explicit", "padded", "stray bytes", "padding element", "wrong group length"),
        *(
            "out of order and odd",
            "item ended twice",
            "private sequence",
            "broken sequence",
            "unknown sequence",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:Expected")
def test_the_slips_of_real_writers_are_tolerated(content, syntax):
    assert decode(BytesIO(content), syntax.is_implicit_VR, is_little_endian=True).SeriesInstanceUID == UIDS[1]
    assert walk(content, syntax, random.Random(4)) == UIDS


def test_endless_small_things_meet_a_limit(monkeypatch):
    monkeypatch.setattr(inspection, "MAX_ELEMENTS", 1000)
    with pytest.raises(OverLimit, match="1000 elements"):
        walk(HEADER + bytes(8000), EXPLICIT)
    empty_blocks = b"\0\0\0\xff\xff" * 300_000
    with pytest.raises(OverLimit, match="1 MiB"):
        walk(empty_blocks, uid.DeflatedExplicitVRLittleEndian, max_bytes=1 << 20)


def test_deflated_pixels_may_not_be_far_larger_than_their_header_says():
    bomb = encoded(image(Rows=512, Columns=512, BitsAllocated=16)) + long_element(0x7FE00010, b"OW", 1 << 30)
    with pytest.raises(OverLimit, match="inflated instance"):
        walk(zlib.compress(bomb, wbits=-zlib.MAX_WBITS), uid.DeflatedExplicitVRLittleEndian)


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_a_mutation_gets_one_verdict_however_it_is_cut_into_pieces(syntax):
    rng, verdicts = random.Random(5), Counter()
    words = [b"\xff" * 4, bytes(4), b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0", b"SQ", b"UN", b"inf ", b"nan "]
    dataset = with_sequences(4, rng)
    dataset.update({"Rows": 5, "Columns": 10, "NumberOfFrames": 1000})
    sound = encode_in(dataset, syntax)

    def verdict(content, cutter):
        try:
            return walk(content, syntax, cutter)
        except (Damaged, OverLimit) as refusal:
            comment = str(refusal)
        assert 0 < len(comment) <= 64
        return None

    for _ in range(1500):
        content = bytearray(sound)
        for _ in range(rng.randint(1, 3)):
            at, word = rng.randrange(len(sound)), rng.choice([*words, rng.randbytes(1), rng.randbytes(2)])
            content[at : at + len(word)] = word
        content = bytes(content[: rng.randrange(4 * len(sound))])
        found = verdict(content, None)
        assert verdict(content, rng) == found
        verdicts[found is None] += 1
    assert verdicts[True]
    assert verdicts[False] or syntax.is_deflated
