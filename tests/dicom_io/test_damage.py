import copy
import json
import struct
import subprocess
import sys
import tracemalloc
import zlib
from pathlib import Path

import imagecodecs
import pytest
from pydicom import Dataset, uid

from pulmonode.dicom_io.headers import read_file
from pulmonode.dicom_io.limits import MAX_HEADER_BYTES, MAX_NESTING
from pulmonode.dicom_io.results import write_result
from pulmonode.dicom_io.series import load_series
from pulmonode.errors import UnfitInput
from tests.dicom_io import damage, scans
from tests.dicom_io.scans import change, compress, pixels, save

ENCODERS = {
    uid.JPEGLosslessSV1: lambda array: imagecodecs.jpeg8_encode(array, lossless=True, bitspersample=16),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda array: imagecodecs.jpeg2k_encode(array, codecformat="j2k"),
}


def test_damage_gives_a_clear_refusal_or_the_right_pixels_within_time_and_memory(images, tmp_path):
    few = change(images[:6], **damage.PLANTED)
    save(few, tmp_path / "plain")
    # No new UIDs: with other bytes in the files, the same seed would do other damage.
    save(scans.enhanced(copy.deepcopy(few)), tmp_path / "enhanced")
    for syntax in (*ENCODERS, uid.RLELossless, uid.DeflatedExplicitVRLittleEndian):
        copies = copy.deepcopy(few)
        for image in copies:
            if syntax in ENCODERS:
                compress(image, syntax, ENCODERS[syntax](pixels(image)))
            elif syntax == uid.RLELossless:
                image.compress(syntax, generate_instance_uid=False)
            else:
                image.file_meta.TransferSyntaxUID = syntax
        save(copies, tmp_path / syntax.keyword)
    command = [sys.executable, "-m", "tests.dicom_io.damage", tmp_path, "1", "400"]
    run = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2], check=False)
    assert run.returncode == 0, run.stderr[-3000:]
    assert "SECRET" not in run.stderr
    counts = json.loads(run.stdout)
    assert all(counts[f"{kind.__name__} refused"] for kind in damage.DAMAGE)
    # Changed pixels, and a number that is still valid, make another sound image. Nothing else may.
    assert {key.split()[0] for key in counts if "changed" in key} <= {"stream", "number"}


@pytest.mark.parametrize("syntax", ENCODERS)
def test_a_stream_that_claims_a_huge_size_is_not_decoded(images, loaded, syntax):
    size = ">II" if syntax == uid.JPEG2000Lossless else ">HH"
    true = struct.pack(size, *((85, 63) if syntax == uid.JPEG2000Lossless else (63, 85)))
    stream = bytes(ENCODERS[syntax](pixels(images[0])))
    compress(images[0], syntax, stream.replace(true, struct.pack(size, 60_000, 60_000)))
    with pytest.raises(UnfitInput, match="size that its header states"):
        loaded(images)


def test_a_deflated_file_is_inflated_no_further_than_its_header_states(images, tmp_path):
    images[0].file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    (path,) = save(images[:1], tmp_path)
    data = path.read_bytes()
    start = damage.data_set_at(data)
    deflater = zlib.compressobj(wbits=-15)
    image, zeros = (
        deflater.compress(part) + deflater.flush(zlib.Z_FULL_FLUSH)
        for part in (zlib.decompress(data[start:], -15), bytes(2**24))
    )
    path.write_bytes(data[:start] + image + zeros * 256 + deflater.flush())
    tracemalloc.start()
    try:
        assert read_file(path, only=[]).Rows == 63
        with pytest.raises(UnfitInput, match="more than its header states"):
            load_series([path])
        assert tracemalloc.get_traced_memory()[1] < 4 * MAX_HEADER_BYTES
    finally:
        tracemalloc.stop()


def test_nesting_past_the_limit_is_refused(images, loaded, tmp_path):
    inner = Dataset()
    for _ in range(MAX_NESTING + 1):
        (inner,) = change([Dataset()], OtherPatientIDsSequence=[inner])
    series = loaded(change(images[:4], OtherPatientIDsSequence=[inner]))
    with pytest.raises(UnfitInput, match="sequences within each other"):
        write_result(series, scans.threshold_findings(series.volume), tmp_path / "out")
