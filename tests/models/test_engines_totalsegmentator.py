"""The real TotalSegmentator and nnU-Net packages, with a tiny random network in the released layout."""

import json
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from scipy import ndimage
from typer.testing import CliRunner

from pulmonode.cli.main import app
from pulmonode.dicom_io.images import read_image
from pulmonode.errors import SettingsError, TryLater
from pulmonode.findings import Lobe
from pulmonode.models.engines.totalsegmentator import task_of
from tests import needs
from tests.models.outside import engine_for, loopback_only, mirror

# The numbers of TotalSegmentator's `total` task.
THEIR_LOBES = {
    10: Lobe.LEFT_UPPER_LOBE,
    11: Lobe.LEFT_LOWER_LOBE,
    12: Lobe.RIGHT_UPPER_LOBE,
    13: Lobe.RIGHT_MIDDLE_LOBE,
    14: Lobe.RIGHT_LOWER_LOBE,
}


@pytest.fixture(scope="module", autouse=True)
def offline():
    with loopback_only():
        needs.module("totalsegmentator")
        yield


def plans_for(task):
    resampling = {}
    for what, order in (("data", 3), ("seg", 1), ("probabilities", 1)):
        resampling[f"resampling_fn_{what}"] = "resample_data_or_seg_to_shape"
        resampling[f"resampling_fn_{what}_kwargs"] = {"is_seg": what == "seg", "order": order}
    network = {
        "UNet_class_name": "PlainConvUNet",
        "UNet_base_num_features": 8,
        "unet_max_num_features": 8,
        "n_conv_per_stage_encoder": [1, 1],
        "n_conv_per_stage_decoder": [1],
        "num_pool_per_axis": [1, 1, 1],
        "pool_op_kernel_sizes": [[1, 1, 1], [2, 2, 2]],
        "conv_kernel_sizes": [[3, 3, 3], [3, 3, 3]],
    }
    data = {
        "preprocessor_name": "DefaultPreprocessor",
        "patch_size": [24, 24, 24],
        "spacing": [task.voxel_mm] * 3,
        "normalization_schemes": ["CTNormalization"],
        "use_mask_for_norm": [False],
    }
    return {
        "dataset_name": task.dataset,
        "plans_name": "nnUNetPlans",
        "image_reader_writer": "NibabelIOWithReorient",
        "transpose_forward": [0, 1, 2],
        "transpose_backward": [0, 1, 2],
        "foreground_intensity_properties_per_channel": {
            "0": {"mean": -400, "std": 400, "percentile_00_5": -1000, "percentile_99_5": 500}
        },
        "configurations": {"3d_fullres": network | data | resampling},
    }


def write_weights(model, folder):
    task = task_of(model)
    dataset_file, plans_file, checkpoint = (folder / file for file in task.files)
    checkpoint.parent.mkdir(parents=True)
    labels = {"background": 0} | {name: value for value, name in task.classes.items()}
    dataset_file.write_text(
        json.dumps({"channel_names": {"0": "CT"}, "labels": labels, "file_ending": ".nii.gz"})
    )
    plans_file.write_text(json.dumps(plans_for(task)))
    torch.manual_seed(0)
    unet = needs.module("dynamic_network_architectures.architectures.unet").PlainConvUNet(
        1,
        2,
        8,
        torch.nn.Conv3d,
        3,
        [1, 2],
        1,
        len(labels),
        1,
        True,
        torch.nn.InstanceNorm3d,
        {"affine": True},
    )
    with torch.no_grad():
        # The five lobes and one other organ compete on equal terms.
        unet.decoder.seg_layers[0].bias[:] = -100
        unet.decoder.seg_layers[0].bias[9:15] = 0
        unet.decoder.seg_layers[0].weight[9:15, :, 0, 0, 0] = torch.eye(6, 8)
    state = {
        "trainer_name": plans_file.parent.name.split("__")[0],
        "init_args": {"configuration": "3d_fullres"},
        "network_weights": unet.state_dict(),
    }
    torch.save(state, checkpoint)
    return folder


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    for model in ("total", "total_fast"):
        write_weights(model, folder)
    return folder


@pytest.fixture
def scan(tmp_path):
    """Smooth noise with unequal voxel sizes, and an off-centre lung mask, as files and as read."""
    noise = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((30, 50, 60)), 2)
    lungs = np.zeros(noise.shape, np.uint8)
    lungs[3:15, 22:31, 14:30] = 1
    for name, array in (("ct", (noise / noise.std() * 400 - 400).astype(np.int16)), ("lungs", lungs)):
        stored = sitk.GetImageFromArray(array)
        stored.SetSpacing((1.7, 1.2, 2.6))
        sitk.WriteImage(stored, tmp_path / f"{name}.nii")
    return read_image(tmp_path / "ct.nii"), lungs


@pytest.mark.filterwarnings("ignore")
def test_gives_what_totalsegmentator_gives_for_the_file(release, scan, tmp_path, monkeypatch, capsys):
    image, lungs = scan
    found = engine_for("lobes", engine="totalsegmentator", weights=release).segment(image.volume, lungs)
    assert capsys.readouterr() == ("", "")
    assert set(np.unique(found)) == {0, *Lobe}

    for name in ("nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results"):
        monkeypatch.setenv(name, str(release))
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    their = needs.module("totalsegmentator.nnunet")
    # The search for a trainer by its name would import them all, and so need torchvision.
    trainer = needs.module("totalsegmentator.custom_trainers").nnUNetTrainerNoMirroring
    monkeypatch.setitem(their.custom_trainers, trainer.__name__, trainer)
    mode = needs.module("totalsegmentator.map_tasks_config").TASK_CONFIGS["total"]["sub_modes"]["default"]
    result, *_ = their.nnUNet_predict_image(
        tmp_path / "ct.nii",
        None,
        **mode,
        folds=[0],
        crop=their.nib.load(tmp_path / "lungs.nii"),
        crop_addon=[20, 20, 20],
        roi_subset=[their.class_map["total"][value] for value in THEIR_LOBES],
        nr_threads_saving=1,
        device="cpu",
        quiet=True,
    )
    expected = np.vectorize(lambda value: THEIR_LOBES.get(value, 0))(np.asarray(result.dataobj).T)
    np.testing.assert_array_equal(found, expected)


def fetch(model, source, out):
    with mirror(source) as url:
        arguments = ["fetch-weights", model, "--out", str(out), "--mirror", url]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_the_fast_model_runs_from_fetched_weights(release, scan, tmp_path):
    dataset = task_of("total_fast").dataset
    shutil.make_archive(tmp_path / dataset, "zip", release, dataset)
    assert fetch("total_fast", tmp_path, tmp_path / "out").stdout.strip() == str(tmp_path / "out" / dataset)
    engine = engine_for("lobes", engine="totalsegmentator", model="total_fast", weights=tmp_path / "out")
    assert set(np.unique(engine.segment(scan[0].volume, scan[1]))) == {0, *Lobe}


def test_a_download_that_is_no_archive_leaves_nothing(tmp_path):
    (tmp_path / f"{task_of('total').dataset}.zip").write_text("<html>Please log in</html>")
    with pytest.raises(TryLater, match="not the archive"):
        fetch("total", tmp_path, tmp_path / "out")
    assert not any((tmp_path / "out").iterdir())


def test_missing_weights_name_the_command(tmp_path):
    with pytest.raises(SettingsError, match=r"Dataset291.*pulmonode fetch-weights total --out"):
        engine_for("lobes", engine="totalsegmentator", weights=tmp_path)


def test_damaged_weights_name_the_command(tmp_path):
    checkpoint = write_weights("total", tmp_path) / task_of("total").files[-1]
    checkpoint.write_bytes(checkpoint.read_bytes()[:1000])
    with pytest.raises(SettingsError, match=r"(?s)do not load.*pulmonode fetch-weights total"):
        engine_for("lobes", engine="totalsegmentator", weights=tmp_path)
