"""The real lungmask package, with made-up weights in its own format."""

import importlib.metadata
import re
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from typer.testing import CliRunner

from pulmonode.cli.main import app
from pulmonode.dicom_io.images import read_image
from pulmonode.errors import SettingsError, TryLater
from pulmonode.findings import Lobe, Lung
from pulmonode.models.network import file_sha256
from tests import needs
from tests.models.outside import Truncating, engine_for, loopback_only, mirror

# The made-up networks give each pixel the class whose density is nearest.
CLASS_HU = np.array([0, -900, -750, -600, -450, -300])


@pytest.fixture(scope="module")
def package():
    with loopback_only():
        yield needs.module("lungmask.mask")


def write_weights(package, classes, folder):
    """The signal passes through the top level, shifted by a pixel, so that a mirrored input would show."""
    unet = package.UNet(n_classes=classes, padding=True, depth=5, up_mode="upsample", batch_norm=True)
    centres = torch.tensor((CLASS_HU[:classes] + 1024) / 1624)
    top, end = unet.down_path[0].block, unet.up_path[-1].conv_block.block
    with torch.no_grad():
        for conv, tap in (
            (top[0], (0, 0, 0)),
            (top[3], (0, 1, 1)),
            (end[0], (64, 1, 1)),
            (end[3], (0, 1, 1)),
        ):
            conv.weight[0], conv.bias[0] = 0, 0
            conv.weight[0][tap] = 1
        unet.last.weight[:] = 0
        unet.last.weight[:, 0, 0, 0], unet.last.bias[:] = 2 * centres, -(centres**2)
    draft = folder / "draft"
    torch.save(unet.state_dict(), draft)
    return draft.rename(folder / f"unet_{classes}-{file_sha256(draft)[:8]}.pth")


@pytest.fixture(scope="module")
def release(package, tmp_path_factory):
    """A folder of weights, under the names that lungmask's table now gives."""
    folder = tmp_path_factory.mktemp("release")
    with pytest.MonkeyPatch.context() as patch:
        for model, classes in (("R231CovidWeb", 3), ("LTRCLobes", 6)):
            name = write_weights(package, classes, folder).name
            patch.setitem(package.MODEL_URLS, model, (f"http://127.0.0.1:9/{name}", classes))
        yield folder
    for path in folder.iterdir():
        path.unlink()


def fetch(*arguments):
    return CliRunner().invoke(app, ["fetch-weights", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize(
    ("part", "model", "count"), [("lungs", "R231CovidWeb", 2), ("lobes", "LTRCLobes", 5)]
)
def test_gives_what_lungmask_gives_for_the_file(package, release, tmp_path, capsys, part, model, count):
    hu = np.full((1, 200, 240), -1000, np.int16)
    hu[:, 10:190, 10:230] = 0
    for label in range(1, count + 1):
        hu[:, 25 * label : 25 * label + 40, 35 * label : 35 * label + 25] = CLASS_HU[label]
    stored = sitk.DICOMOrient(sitk.GetImageFromArray(np.repeat(hu, 2, axis=0)), "RAI")
    sitk.WriteImage(stored, tmp_path / "ct.nii")
    image = read_image(tmp_path / "ct.nii")

    engine = engine_for(part, engine="lungmask", model=model, weights=release)
    found = engine.segment(image.volume, None)
    assert capsys.readouterr() == ("", "")
    assert [found[0, 25 * label + 20, 35 * label + 12] for label in range(1, count + 1)] == [
        *range(1, count + 1)
    ]
    (path,) = release.glob(f"unet_{count + 1}-*")
    assert (engine.sha256, engine.name.split()[::2]) == (file_sha256(path), ["lungmask", model])

    image.write_labels(found, tmp_path / "ours.nii")
    theirs = package.LMInferer(modelpath=path, force_cpu=True, tqdm_disable=True).apply(stored)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "ours.nii")), theirs)


def test_its_documented_labels_are_ours(package):
    readme = importlib.metadata.metadata("lungmask")["Description"]
    listed = re.findall(r"^(\d) = ((?:Left|Right) [a-z ]*[a-z])", readme, re.MULTILINE)
    assert {(int(value), name.upper().replace(" ", "_")) for value, name in listed} == {
        (label.value, label.name) for label in (*Lung, *Lobe)
    }


def test_missing_weights_name_the_command(package, tmp_path):
    with pytest.raises(SettingsError, match=r"unet_r231-d5d2fc3d\.pth.*pulmonode fetch-weights R231 --out"):
        engine_for("lungs", engine="lungmask", weights=tmp_path)


def test_weights_that_do_not_match_their_name_are_refused(package, tmp_path):
    (tmp_path / "unet_r231-d5d2fc3d.pth").write_bytes(b"something else")
    with pytest.raises(SettingsError, match="does not match the hash"):
        engine_for("lungs", engine="lungmask", weights=tmp_path)


def test_fetched_weights_are_found_by_default_and_not_fetched_twice(release, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    with mirror(release) as url:
        path = fetch("r231covidweb", "--mirror", url).stdout.strip()
    assert [str(file) for file in (tmp_path / "pulmonode" / "weights").iterdir()] == [path]
    assert engine_for("lungs", engine="lungmask", model="R231CovidWeb").sha256[:8] in path
    assert fetch("R231CovidWeb", "--mirror", url).stdout.strip() == path


@pytest.mark.parametrize(
    ("served", "handler", "cause"),
    [
        ("unet_r231-d5d2fc3d.pth", (), "does not match the hash"),
        ("unet_r231-d5d2fc3d.pth", (Truncating,), "broke off at 100 of 1,000 bytes"),
        ("other.pth", (), "404"),
    ],
)
def test_a_bad_download_leaves_nothing(package, tmp_path, served, handler, cause):
    (tmp_path / served).write_bytes(bytes(1000))
    with mirror(tmp_path, *handler) as url, pytest.raises(TryLater, match=cause):
        fetch("R231", "--out", tmp_path / "out", "--mirror", url)
    assert not any((tmp_path / "out").iterdir())


def test_importing_it_hides_no_warnings(package):
    script = """if True:
        import warnings
        from pulmonode.models.engines import lungmask
        lungmask._package()
        warnings.warn("still shown")
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "still shown" in done.stderr
