import re
import shutil

from PIL import Image
from pydicom import dcmread

from pulmonode.node.demo.reading import read_report
from tests.needs import pulmonode


def test_the_demo_shows_what_its_archive_received(tmp_path):
    done = pulmonode("demo", "--out", "kept", "--page", "kept.png", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    received = [dcmread(path) for path in (tmp_path / "kept").iterdir()]
    assert sorted(one.Modality for one in received) == ["OT"] * 7 + ["SEG"] * 2 + ["SR"] * 3
    assert all(one.SeriesDescription in done.stdout for one in received)
    (summary,) = (one for one in received if one.Modality == "SR" and "Summary" in one.SeriesDescription)
    volume = read_report(summary).groups["Right lung"]["Volume"].number
    assert re.search(rf"Right lung +{volume:.0f} ml", done.stdout)
    assert re.search(r"Lesion 1 .* (PSG|NSG) ", done.stdout)
    assert "complexity index" in done.stdout
    (page,) = (one for one in received if (one.Modality, one.InstanceNumber) == ("OT", 1))
    assert Image.open(tmp_path / "kept.png").tobytes() == page.PixelData
    assert sorted(path.name for path in tmp_path.iterdir()) == ["kept", "kept.png"]


def test_a_folder_without_a_chest_exits_with_3_and_says_why(data, tmp_path):
    shutil.copy(data / "single/screen-capture.dcm", tmp_path)
    done = pulmonode("demo", tmp_path)
    assert done.returncode == 3
    assert "skipped\n  This is not CT" in done.stdout
