"""Seeded damage to DICOM files, and a run of the reader over it under a cap on memory.

python -m tests.dicom_io.damage FOLDER SEED ROUNDS
"""

import json
import random
import re
import resource
import signal
import struct
import sys
import tempfile
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
from pydicom.uid import DeflatedExplicitVRLittleEndian

from pulmonode.dicom_io.errors import hushed, unfit_if_damaged
from pulmonode.dicom_io.series import find_series, load_series
from pulmonode.dicom_io.source import describe_source
from pulmonode.errors import UnfitInput

PLANTED = {"PatientName": "SECRET^SECRET", "PatientID": "SECRET77", "PatientBirthDate": "19470311"}
MORE_MEMORY = 2**30
CPU_SECONDS = 10

_ELEMENT = re.compile(
    rb"[\x02\x08\x10\x18\x20\x28\xe0][\x00\x7f]..(AE|CS|DA|DS|IS|LO|O[BW]|PN|S[HQS]|TM|U[ILS])", re.S
)
_NUMBERS = (b"0", b"-1", b"1e308", b"1e-30", b"nan", b"inf", b"99999", b"\\", b"1,5", b"SECRET")
_WORDS = (0, 1, 2, 8, 255, 4096, 0x7FFF, 0xFFFE, 0xFFFF)


def _pixels_at(data):
    return max(data.rfind(b"\xe0\x7f\x10\x00"), 0) or len(data) // 2


def _element(data, chance, *vrs):
    found = [each for each in _ELEMENT.finditer(data, 0, _pixels_at(data) + 6) if not vrs or each[1] in vrs]
    return chance.choice(found).start() if found else 132


def truncation(data, chance):
    del data[chance.randrange(chance.choice([len(data), _pixels_at(data) + 20])) :]


def header_bytes(data, chance):
    for _ in range(3):
        data[chance.randrange(_pixels_at(data))] = chance.randrange(256)


def length(data, chance):
    at = _element(data, chance, *chance.choice([(), (b"SQ", b"OB", b"OW")]))
    if data[at + 4 : at + 6] in (b"SQ", b"OB", b"OW"):
        # Its own length, or that of its first item.
        offset = 8 if data[at + 4 : at + 6] == b"OW" else chance.choice([8, 16])
        struct.pack_into("<I", data, at + offset, chance.choice([*_WORDS, 2**32 - 2, 2**32 - 1]))
    else:
        struct.pack_into("<H", data, at + 6, chance.choice(_WORDS))


def vr(data, chance):
    at = _element(data, chance)
    data[at + 4 : at + 6] = chance.choice(
        [b"SQ", b"UN", b"FD", b"US", b"DS", b"PN", b"AT", b"OB", b"UI", b"??"]
    )


def number(data, chance):
    """Positions, cosines, spacings, rescale and the count of frames."""
    at = _element(data, chance, b"DS", b"IS")
    (size,) = struct.unpack_from("<H", data, at + 6)
    parts = data[at + 8 : at + 8 + size].split(b"\\")
    parts[chance.randrange(len(parts))] = chance.choice(_NUMBERS)
    data[at + 8 : at + 8 + size] = b"\\".join(parts).ljust(size)[:size]


def layout(data, chance):
    """Rows, columns, samples, bits and sign."""
    struct.pack_into("<H", data, _element(data, chance, b"US") + 8, chance.choice(_WORDS))


def stream(data, chance):
    """The start of the pixels, where a codec's own header is, or anywhere in them."""
    start = _pixels_at(data) + 12
    at = chance.randrange(start, min(start + chance.choice([100, 10**6]), len(data) - 2))
    struct.pack_into(">H", data, at, chance.choice(_WORDS))


DAMAGE = (truncation, header_bytes, length, vr, number, layout, stream)


def data_set_at(data):
    return 144 + struct.unpack_from("<I", data, 140)[0]


def damaged(data, damage, chance):
    """A deflated header is reached by inflating it. Any byte of the deflated stream may stand for pixels."""
    start = data_set_at(data)
    if DeflatedExplicitVRLittleEndian.encode() not in data[:start] or damage in (truncation, stream):
        damage(data := bytearray(data), chance)
        return data
    damage(data := bytearray(data[:start] + zlib.decompress(data[start:], wbits=-15)), chance)
    return data[:start] + zlib.compress(data[start:], wbits=-15)


def outcome(folder, clean):
    """What becomes of a damaged series. Anything but a clear refusal is raised."""
    try:
        find_series(folder)
        series = load_series(folder.iterdir())
        with hushed(), unfit_if_damaged("The patient"):
            describe_source(series)
    except UnfitInput as refusal:
        if re.search("SECRET|1947", str(refusal)):
            raise
        return "refused"
    # A slice that can no longer be told for one of the scan is set aside, and leaves a gap or a shorter scan.
    planes = {plane.tobytes() for plane in clean.volume.hu}
    stored = series.stack.to_stored(series.volume.hu)
    return "right" if all(np.ascontiguousarray(plane).tobytes() in planes for plane in stored) else "changed"


def run(root, seed, rounds):
    """Each subfolder of `root` is a series. One file of it is damaged, or all in the same way."""
    sources = {folder: load_series(folder.iterdir()) for folder in sorted(root.iterdir())}
    limit = psutil.Process().memory_info().vms + MORE_MEMORY
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    counts = Counter()
    for turn in range(rounds):
        chance = random.Random(f"{seed} {turn}")
        source, damage = chance.choice(list(sources)), chance.choice(DAMAGE)
        paths = sorted(source.iterdir())
        hit = paths if chance.random() < 0.3 else [chance.choice(paths)]
        print(seed, turn, source.name, damage.__name__, file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            for path in paths:
                data = path.read_bytes()
                if path in hit:
                    data = damaged(data, damage, random.Random(f"{seed} {turn} damage"))
                (Path(folder) / path.name).write_bytes(data)
            # Its signal ends the process, also from within a codec.
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            counts[f"{damage.__name__} {outcome(Path(folder), sources[source])}"] += 1
    return counts


if __name__ == "__main__":
    print(json.dumps(run(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])), sort_keys=True))
