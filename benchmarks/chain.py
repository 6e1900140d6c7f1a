"""What a user would otherwise assemble: SimpleITK, lungmask, pyradiomics and dcmqi.

It does less than we do: the lungs alone, their 107 default features, one SEG, and no network. lungmask runs
with random weights, which take the same time as its released ones, so the later steps get our mask. Its
clean-up of components is left out, since random masks would make that unfairly slow. Imports are not counted.
"""

import json
import logging
import os
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from benchmarks.measure import command_cost, measured, show
from tests.needs import program

LUNG = {"CodeValue": "39607008", "CodingSchemeDesignator": "SCT", "CodeMeaning": "Lung"}


def lungmask_with_random_weights():
    # Our way of waiting is not its default.
    os.environ.pop("OMP_WAIT_POLICY", None)
    import torch
    from lungmask import LMInferer
    from lungmask.resunet import UNet

    logging.getLogger("lungmask").setLevel(logging.ERROR)
    with tempfile.NamedTemporaryFile() as weights:
        unet = UNet(n_classes=3, padding=True, depth=5, up_mode="upsample", batch_norm=True, residual=False)
        torch.save(unet.state_dict(), weights.name)
        return LMInferer(
            modelpath=weights.name, force_cpu=True, volume_postprocessing=False, tqdm_disable=True
        )


def dcmqi_cost(series, mask, runs=1):
    """It includes reading the source images, which dcmqi cannot be spared."""
    segments = [
        {
            "labelID": int(label),
            "SegmentAlgorithmType": "MANUAL",
            "SegmentedPropertyCategoryCodeSequence": LUNG,
            "SegmentedPropertyTypeCodeSequence": LUNG,
        }
        for label in np.unique(sitk.GetArrayViewFromImage(mask))[1:]
    ]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # Uncompressed, so that dcmqi is not charged for inflating it.
        sitk.WriteImage(mask, folder / "labels.nrrd")
        (folder / "segments.json").write_text(json.dumps({"segmentAttributes": [segments]}))
        return command_cost(
            program("itkimage2segimage"),
            *("--inputImageList", folder / "labels.nrrd", "--inputMetadata", folder / "segments.json"),
            *("--inputDICOMDirectory", series, "--outputDICOM", folder / "dcmqi.dcm"),
            runs=runs,
        )


def run(sample):
    """For a process of its own. Gives the Cost of each step, under the name of our stage."""
    from radiomics.featureextractor import RadiomicsFeatureExtractor

    logging.getLogger("radiomics").setLevel(logging.ERROR)
    costs, mask = {}, sitk.ReadImage(sample.lungs)
    # First, while this process is small.
    costs["write"] = dcmqi_cost(sample.series, mask)
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(sample.series))
    costs["read"], image = measured(sitk.ReadImage, files)
    # NIfTI rounds the geometry, and pyradiomics would refuse the difference.
    mask.CopyInformation(image)
    costs["radiomics"], _ = measured(RadiomicsFeatureExtractor().execute, image, mask)
    costs["segment"], _ = measured(lungmask_with_random_weights().apply, image)
    tools = {"read": "SimpleITK", "segment": "lungmask", "radiomics": "pyradiomics", "write": "dcmqi"}
    for stage, tool in tools.items():
        show(f"{stage}: {tool}", costs[stage])
    return {stage: costs[stage] for stage in tools}
