"""Decoding one frame to its stored values.

The JPEG family goes to imagecodecs, which is quicker than pydicom's plug-ins, lets other threads run,
reads 12-bit JPEG, and holds no GPL code.
"""

import struct

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.encaps import encapsulate, generate_frames, get_frame
from pydicom.pixels import pixel_array
from pydicom.pixels.utils import get_j2k_parameters

from pulmonode.dicom_io.headers import frame_count, number
from pulmonode.dicom_io.identity import DECODABLE_SYNTAXES, LOSSY_JPEG_SYNTAXES
from pulmonode.errors import UnfitInput

_CODECS = {
    **dict.fromkeys((uid.JPEGLossless, uid.JPEGLosslessSV1, *LOSSY_JPEG_SYNTAXES), "jpeg8_decode"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls_decode"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "jpeg2k_decode"),
}
_END_OF_IMAGE = b"\xff\xd9"
_SIZE_SEGMENT = b"\xff\x4f\xff\x51"
# The SOF markers of JPEG (T.81 table B.1), and that of JPEG-LS.
_START_OF_FRAME = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
_MOST_TILES = 4096
_WRONG_SIZE = "An image's pixels do not have the size that its header states."


def is_lossy(dataset: Dataset) -> bool:
    """Whether the pixels were ever lossily compressed (PS3.3 C.7.6.1.1.5), or may have been."""
    syntax, flag = dataset.file_meta.TransferSyntaxUID, dataset.get("LossyImageCompression")
    may_be_lossy = syntax in (uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K)
    return flag == "01" or syntax in LOSSY_JPEG_SYNTAXES or (may_be_lossy and flag != "00")


def index_frames(dataset: Dataset) -> None:
    """Read a multi-frame image's pixels once, before threads share them.

    Compressed frames get an offset table. Without one, finding each means walking over them all.
    """
    frames = frame_count(dataset)
    data = dataset.get("PixelData") if frames > 1 else None
    if data and dataset.file_meta.TransferSyntaxUID in (*_CODECS, uid.RLELossless):
        streams = list(generate_frames(data, number_of_frames=frames))
        if len(streams) != frames:
            raise UnfitInput("An image does not hold the number of frames that its header states.")
        dataset.PixelData = encapsulate(streams, has_bot=len(data) < 2**32 - 8 * frames)
        for keyword in ("ExtendedOffsetTable", "ExtendedOffsetTableLengths"):
            dataset.pop(keyword, None)


def decode_frame(dataset: Dataset, frame: int) -> NDArray[np.integer]:
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax not in DECODABLE_SYNTAXES:
        name = f"'{syntax.name}'" if syntax.keyword else "of an image"
        raise UnfitInput(f"The transfer syntax {name} cannot be decoded. Send the series uncompressed.")
    if dataset.BitsAllocated not in (8, 16, 32) or not 1 < dataset.BitsStored <= dataset.BitsAllocated:
        raise UnfitInput("An image's BitsAllocated and BitsStored are not those of CT.")
    words, bits = (_jpeg_words if syntax in _CODECS else _plain_words)(dataset, frame)
    # Only where HighBit agrees is it sure that the bits above BitsStored are no part of the values.
    if dataset.BitsStored < (number(dataset, "HighBit") or 0) and _uses_more_than(words, dataset.BitsStored):
        raise UnfitInput("An image's BitsStored and HighBit disagree, so its values are unknown.")
    # Two's complement values mostly come as unsigned ones of fewer bits (PS3.5 8.1.1 and 8.2).
    stored = words.view(
        f"{words.dtype.byteorder}{'i' if dataset.PixelRepresentation else 'u'}{words.itemsize}"
    )
    if (unused := 8 * stored.itemsize - bits) > 0:
        stored <<= unused
        stored >>= unused
    return stored


def _uses_more_than(words: NDArray[np.integer], bits: int) -> bool:
    """Whether the higher bits hold more than zeros or a sign."""
    signed = words.view(f"{words.dtype.byteorder}i{words.itemsize}")
    return int(signed.max()) >= 2**bits or int(signed.min()) < -(2 ** (bits - 1))


def _plain_words(dataset: Dataset, frame: int) -> tuple[NDArray[np.integer], int]:
    """The words of an uncompressed or RLE frame, and how many of their bits count."""
    if dataset.file_meta.TransferSyntaxUID != uid.RLELossless:
        # With too few rows or columns in the header, the pixels would be read askew.
        row = dataset.Columns * dataset.BitsAllocated // 8
        if len(dataset.PixelData) >= (frame_count(dataset) * dataset.Rows + 1) * row:
            raise UnfitInput(_WRONG_SIZE)
    return pixel_array(dataset, index=frame, correct_unused_bits=False), dataset.BitsStored


def _jpeg_words(dataset: Dataset, frame: int) -> tuple[NDArray[np.integer], int]:
    syntax, shape = dataset.file_meta.TransferSyntaxUID, (dataset.Rows, dataset.Columns)
    stream = get_frame(dataset.PixelData, frame, number_of_frames=frame_count(dataset))
    # libjpeg fills a stream that ends early with grey, and reports nothing.
    if _END_OF_IMAGE not in stream.rstrip(b"\x00\xff")[-16:]:
        raise UnfitInput("An image's compressed pixels are cut short.")
    # A codec sets memory aside by what the stream says of itself.
    layout = _jpeg_2000_layout if syntax in uid.JPEG2000TransferSyntaxes else _jpeg_layout
    if layout(stream) != (*shape, 1):
        raise UnfitInput(_WRONG_SIZE)
    words = getattr(imagecodecs, _CODECS[syntax])(stream, out=bytearray(2 * shape[0] * shape[1]))
    if words.shape != shape:
        raise UnfitInput(_WRONG_SIZE)
    bits = dataset.BitsStored
    if syntax in uid.JPEG2000TransferSyntaxes:
        bits = min(bits, int(get_j2k_parameters(stream).get("precision", bits)))
    return words, bits


def _jpeg_layout(stream: bytes) -> tuple[int, ...]:
    """Rows, columns and components, from the frame header (T.81 B.2.2)."""
    at = 2
    while stream[at + 1] not in _START_OF_FRAME:
        is_fill = stream[at] != 0xFF or stream[at + 1] == 0xFF
        at += 1 if is_fill else 2 + struct.unpack_from(">H", stream, at + 2)[0]
    return struct.unpack_from(">HHB", stream, at + 5)


def _jpeg_2000_layout(stream: bytes) -> tuple[int, ...]:
    """Rows, columns and components, from the SIZ segment (T.800 A.5.1)."""
    right, bottom, left, top, width, height, _, _, components = struct.unpack_from(
        ">8IH", stream, stream.index(_SIZE_SEGMENT) + 8
    )
    if (right // width) * (bottom // height) > _MOST_TILES:
        raise UnfitInput(f"An image is over the limit of {_MOST_TILES:,} JPEG 2000 tiles.")
    return bottom - top, right - left, components
