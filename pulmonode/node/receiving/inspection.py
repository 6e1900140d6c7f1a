"""Following a data set as it streams past (PS3.5 7), to find its series and hold it to the limits.

No value is decoded but the few below. It is as tolerant as pydicom, which reads the file later.
"""

import struct
import sys
import zlib
from collections.abc import Iterator

from pydicom.datadict import DicomDictionary
from pydicom.uid import UID
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from pulmonode.dicom_io import limits

# An enhanced CT has a few hundred for each frame.
MAX_ELEMENTS = 500 * limits.MAX_SLICES
MAX_KEPT_BYTES, INFLATE_BYTES = 1 << 10, 1 << 18

INSTANCE_UID, STUDY_UID, SERIES_UID, PIXEL_DATA = 0x00080018, 0x0020000D, 0x0020000E, 0x7FE00010
SAMPLES, FRAMES, ROWS, COLUMNS, BITS = 0x00280002, 0x00280008, 0x00280010, 0x00280011, 0x00280100
ITEM, ITEM_END, SEQUENCE_END, UNDEFINED = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD, 0xFFFFFFFF

_KEPT = {INSTANCE_UID, STUDY_UID, SERIES_UID, SAMPLES, FRAMES, ROWS, COLUMNS, BITS}
_SEQUENCES = {tag for tag, entry in DicomDictionary.items() if entry[0] == "SQ"}
_LONG_VRS = {vr.value.encode() for vr in EXPLICIT_VR_LENGTH_32}
_NO_END = sys.maxsize

Pieces = Iterator[bytes] | Iterator[memoryview]


class Damaged(Exception):
    """The message is for the sender, and fits an Error Comment."""


class OverLimit(Exception):
    """The message is for the sender, and fits an Error Comment."""


class _Misshapen(Damaged):
    def __init__(self) -> None:
        super().__init__("The data set cannot be parsed")


def inspect(pieces: Pieces, syntax: UID, *, is_ct: bool, max_bytes: int) -> tuple[str, str, str]:
    """Takes all the pieces, unless it refuses. Returns the study's, series' and instance's UIDs as sent."""
    if is_ct or syntax.is_deflated:
        max_bytes = min(max_bytes, limits.MAX_DECODED_BYTES)
    walk = _Walk(_capped(pieces, max_bytes), syntax, is_ct, max_bytes)
    walk.data_set(_NO_END, syntax.is_implicit_VR, depth=0)
    return walk.text(STUDY_UID), walk.text(SERIES_UID), walk.text(INSTANCE_UID)


def _too_large(what: str, max_bytes: int) -> OverLimit:
    return OverLimit(f"The {what} is larger than {max_bytes >> 20} MiB")


def _capped(pieces: Pieces, max_bytes: int) -> Iterator[bytes | memoryview]:
    size = 0
    for piece in pieces:
        if (size := size + len(piece)) > max_bytes:
            raise _too_large("instance", max_bytes)
        yield piece


def _inflated(pieces: Iterator[bytes | memoryview]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    try:
        for piece in pieces:
            while not inflater.eof and (part := inflater.decompress(piece, INFLATE_BYTES)):
                piece = inflater.unconsumed_tail
                yield part
    except zlib.error:
        raise Damaged("The data set cannot be inflated") from None
    if not inflater.eof:
        raise Damaged("The data set is cut short")


class _Walk:
    def __init__(
        self, pieces: Iterator[bytes | memoryview], syntax: UID, is_ct: bool, max_bytes: int
    ) -> None:
        self._deflated, self._is_ct, self._max_bytes = syntax.is_deflated, is_ct, max_bytes
        self._pieces = _inflated(pieces) if self._deflated else pieces
        self._order = "<" if syntax.is_little_endian else ">"
        self._explicit = struct.Struct(f"{self._order}HH2sH").unpack_from
        self._length = struct.Struct(f"{self._order}L").unpack_from
        # Positions count from the start of the data set. The buffer holds `_start` up to `_stop`.
        self._buffer, self._start, self._stop, self._at = b"", 0, 0, 0
        self._limit = max_bytes, "instance"
        if (is_ct or self._deflated) and max_bytes > limits.MAX_HEADER_BYTES:
            self._limit = limits.MAX_HEADER_BYTES, "header"
        self._elements, self._has_pixels = 0, False
        self._kept: dict[int, bytes] = {}

    def text(self, tag: int) -> str:
        return self._kept.get(tag, b"").decode("latin-1").replace("\0", "").strip()

    def data_set(self, end: int, implicit: bool, depth: int) -> None:
        """Up to `end`, an item's delimiter or, at the top, the last byte."""
        # Some writers name one encoding and use the other, so the first element decides.
        if not (depth and implicit) and self._at + 8 <= end and self._has(8):
            offset = self._at - self._start
            vr = self._buffer[offset + 4 : offset + 6]
            implicit = not (vr.isalpha() and vr.isupper())
        while self._at < end:
            if self._at + 8 > self._stop and not depth and not self._has(8):
                # A few stray bytes after the pixels hide nothing.
                if not self._has_pixels and any(self._buffer[self._at - self._start :]):
                    raise Damaged("The data set is cut short")
                return
            tag, vr, length = self._header(end, implicit)
            if tag == ITEM_END and depth:
                return
            if tag == PIXEL_DATA and not depth:
                self._admit_pixels()
                self._has_pixels = True
            if vr == b"SQ" or (not vr and tag in _SEQUENCES):
                self._sequence(length, end, implicit, depth + 1)
            elif length == UNDEFINED:
                if tag != PIXEL_DATA and vr in (b"", b"UN"):
                    self._sequence(length, end, implicit, depth + 1)
                else:
                    self._fragments(end)
            else:
                if tag in _KEPT and not depth and length <= MAX_KEPT_BYTES and self._has(length):
                    offset = self._at - self._start
                    self._kept[tag] = self._buffer[offset : offset + length]
                self._skip(length, end)

    def _sequence(self, length: int, outer_end: int, implicit: bool, depth: int) -> None:
        if depth > limits.MAX_NESTING:
            raise OverLimit(f"Sequences are nested more than {limits.MAX_NESTING} deep")
        end = self._end_of(length, outer_end)
        try:
            while self._at < end:
                tag, _, item_length = self._header(end, implicit=True)
                if tag == SEQUENCE_END:
                    break
                # Some writers give an item both a length and a delimiter.
                if tag == ITEM_END and not item_length:
                    continue
                if tag != ITEM:
                    raise _Misshapen
                self.data_set(self._end_of(item_length, end), implicit, depth)
        except _Misshapen:
            # A sequence of known length hides nothing after it, and may well be one that nobody reads.
            if length == UNDEFINED:
                raise
        if length != UNDEFINED:
            self._skip(end - self._at, end)

    def _fragments(self, end: int) -> None:
        while (header := self._header(end, implicit=True))[0] != SEQUENCE_END:
            if header[0] != ITEM or header[2] == UNDEFINED:
                raise _Misshapen
            self._skip(header[2], end)

    def _admit_pixels(self) -> None:
        """What the header says that they decode to is judged before they come."""
        rows, columns, samples, bits = (self._number(tag) for tag in (ROWS, COLUMNS, SAMPLES, BITS))
        try:
            frames = max(float(self.text(FRAMES)), 1)
        except ValueError:
            frames = 1
        voxels = rows * columns * frames
        size = voxels * samples * bits / 8
        if self._is_ct:
            if max(rows, columns) > limits.MAX_MATRIX:
                raise OverLimit(f"The image has more than {limits.MAX_MATRIX} rows or columns")
            if frames > limits.MAX_SLICES:
                raise OverLimit(f"The instance has more than {limits.MAX_SLICES} frames")
            if voxels > limits.MAX_VOXELS or size > limits.MAX_DECODED_BYTES:
                raise OverLimit("The pixels would decode to more than the limit")
        if self._deflated and size + limits.MAX_HEADER_BYTES < self._max_bytes:
            self._limit = int(size) + limits.MAX_HEADER_BYTES, "inflated instance"
        else:
            self._limit = self._max_bytes, "instance"

    def _number(self, tag: int) -> int:
        value = self._kept.get(tag, b"")
        return struct.unpack_from(f"{self._order}H", value)[0] if len(value) > 1 else 1

    def _header(self, end: int, implicit: bool) -> tuple[int, bytes, int]:
        """The next element's tag, VR (empty if implicit) and length."""
        self._elements += 1
        if self._elements > MAX_ELEMENTS:
            raise OverLimit(f"The data set has more than {MAX_ELEMENTS} elements")
        offset = self._take(8, end)
        group, element, vr, length = self._explicit(self._buffer, offset)
        if implicit or group == 0xFFFE or not b"AA" <= vr <= b"ZZ":
            return group << 16 | element, b"", self._length(self._buffer, offset + 4)[0]
        if vr in _LONG_VRS:
            offset = self._take(4, end)
            length = self._length(self._buffer, offset)[0]
        return group << 16 | element, vr, length

    def _end_of(self, length: int, outer_end: int) -> int:
        if length == UNDEFINED:
            return outer_end
        if self._at + length > outer_end:
            raise _Misshapen
        return self._at + length

    def _take(self, size: int, end: int) -> int:
        """Step over bytes that the caller will read. Returns their offset in the buffer."""
        at = self._at
        if at + size > end:
            raise _Misshapen
        if at + size > self._stop and not self._has(size):
            raise Damaged("The data set is cut short")
        self._at = at + size
        return at - self._start

    def _has(self, size: int) -> bool:
        while self._at + size > self._stop:
            if (piece := next(self._pieces, None)) is None:
                return False
            self._buffer, self._start = self._buffer[self._at - self._start :] + piece, self._at
            self._stop += len(piece)
        return True

    def _skip(self, size: int, end: int) -> None:
        self._at = at = self._at + size
        if at > end:
            self._at -= size
            raise _Misshapen
        if at > self._limit[0]:
            raise _too_large(self._limit[1], self._limit[0])
        while at > self._stop:
            if (piece := next(self._pieces, None)) is None:
                raise Damaged("The data set is cut short")
            self._stop += len(piece)
            if at <= self._stop:
                self._buffer, self._start = bytes(piece[len(piece) - (self._stop - at) :]), at
