import json

import pytest

from pulmonode.config.profile import load_profile
from pulmonode.config.segmentation import SegmentationSettings
from pulmonode.models.network import SHIPPED
from pulmonode.models.segmentation import segment
from pulmonode.phantom import make_phantom
from tests.needs import pulmonode


@pytest.fixture
def site(data, tmp_path):
    (tmp_path / "site").mkdir()
    for name in ("petctdx-0002", "lctsc-201"):
        (tmp_path / "site" / name).symlink_to(data / "train" / name)
    return tmp_path / "site"


def test_fine_tuned_weights_are_scored_on_held_out_patients_and_run_from_a_profile(site, tmp_path):
    command = ["train", "segmentation", site, "--out", tmp_path / "run", "--steps", 1, "--batch", 1]
    done = pulmonode(*command, "--hold-out", "lctsc-201")
    assert done.returncode == 0, done.stderr
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert list(metrics["held_out"]) == ["lctsc-201"]
    assert metrics["mean"]["lung_dice"] > 0.95

    (tmp_path / "mine.yaml").write_text(
        "segmentation:\n  lungs: {engine: pulmonode, weights: run/lungs.safetensors}\n"
    )
    phantom = make_phantom((4.0, 3.0, 3.0))
    mine, shipped = (
        segment(phantom, load_profile(name).segmentation) for name in (tmp_path / "mine.yaml", "default")
    )
    assert "lungs: pulmonode with the site's weights" in mine.engine
    assert mine.weights_sha256 != shipped.weights_sha256

    other_split = pulmonode(*command, "--hold-out", "none")
    assert other_split.returncode == 2
    assert "differs in held_out" in other_split.stderr


def test_opacities_are_fine_tuned_and_scored_on_held_out_patients(data, tmp_path):
    (tmp_path / "site").mkdir()
    for name in ("covid-003", "covid-005"):
        (tmp_path / "site" / name).symlink_to(data / "train" / name)
    command = ["train", "segmentation", tmp_path / "site", "--network", "opacities", "--steps", 2]

    done = pulmonode(*command, "--out", tmp_path / "run", "--hold-out", "covid-003")

    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "run/metrics.json").read_text())["mean"]["lesion_dice"] > 0.8
    settings = SegmentationSettings(opacities={"weights": tmp_path / "run/opacities.safetensors"})
    found = segment(make_phantom((4.0, 3.0, 3.0)), settings)
    assert "opacities: pulmonode with the site's weights" in found.engine


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--network", "opacities"], "goes with --network opacities and --start scratch"),
        (["--start", "scratch"], "goes with --network opacities and --start scratch"),
        (["--network", "opacities", "--start", "scratch"], "is not a safetensors file of a ResNet-18"),
    ],
)
def test_an_encoder_that_cannot_be_used_is_refused_before_any_work(site, tmp_path, options, cause):
    encoder = ["--encoder", SHIPPED / "lobes.safetensors"]
    done = pulmonode("train", "segmentation", site, "--out", tmp_path / "run", *encoder, *options)
    assert done.returncode == 2
    assert cause in " ".join(done.stderr.split())
    assert not (tmp_path / "run").exists()


def test_lobes_train_from_masks_alone(data, tmp_path):
    (tmp_path / "site").mkdir()
    for name in ("s0011.nii.gz", "s0024.nii.gz"):
        (tmp_path / "site" / name).symlink_to(data / "lobes" / name)
    options = ["--network", "lobes", "--steps", 1, "--batch", 1, "--hold-out", "s0011"]
    done = pulmonode("train", "segmentation", tmp_path / "site", "--out", tmp_path / "run", *options)
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "run/metrics.json").read_text())["mean"]["lobe_dice"] > 0.9
