"""Radiomics on a real chest, warm, beside pyradiomics in the same run.

    python -m benchmarks.radiomics [CASE ...] [--series FOLDER] [--lungs MASK]

pyradiomics needs many minutes for the cases `default` and `whole-lung`. Each case also checks that the two
give the same values, and the exit status is 1 if they do not or if a target is missed.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from benchmarks.measure import BENCHMARK_CHEST, in_own_process, measured, one_of, parser_for
from pulmonode.analysis.compiled import thread_count
from pulmonode.analysis.radiomics import Scan, extract, reference, step
from pulmonode.config.profile import load_profile
from pulmonode.config.radiomics import Parameters, RadiomicsSettings
from pulmonode.dicom_io.images import read_image
from pulmonode.findings import Masks

INTENSITY = dict.fromkeys(("firstorder", "glcm", "gldm", "glrlm", "glszm", "ngtdm"))
MEMORY_LIMIT_GB = 4
LBP_SLICES = 12
# Rounding splits ties in this one; see "Where values differ" in docs/radiomics.md.
EXCEPTED = "lbp-3D-m2_firstorder_RobustMeanAbsoluteDeviation"


@dataclass
class Side:
    """One engine's time, and its values by (region, feature)."""

    seconds: float = 0.0
    values: dict = field(default_factory=dict)
    peak_gb: float = 0.0


def best_of(runs, work):
    cost, values = measured(work, runs=runs)
    return Side(cost.seconds, values, cost.gb)


def run_step(volume, lungs, settings, runs=1):
    def work():
        found = step.measure(volume, Masks(lungs, lungs), settings).measurements
        return {(m.region, m.concept): m.value for m in found if m.concept != "voxel_size"}

    step.warm_up(settings)
    return best_of(runs, work)


def both_steps(volume, lungs, settings):
    peer = settings.model_copy(update={"engine": "pyradiomics"})
    return run_step(volume, lungs, settings, 3), run_step(volume, lungs, peer)


def intensity(volume, lungs):
    """The 93 intensity and texture features of the lungs."""
    return both_steps(
        volume, lungs, RadiomicsSettings(regions=["lungs"], parameters={"featureClass": INTENSITY})
    )


def default(volume, lungs):
    """All 107 default features of the lungs."""
    return both_steps(volume, lungs, RadiomicsSettings(regions=["lungs"]))


def thromboembolism(volume, lungs):
    """919 features on each of 20 slices."""
    return both_steps(volume, lungs, load_profile("thromboembolism").radiomics)


def whole_lung(volume, lungs):
    """1,688 features. pyradiomics is timed per image type, and spared the shape features, its slowest."""
    settings = load_profile("whole-lung").radiomics
    ours = in_own_process("radiomics.run_step", volume, lungs, settings)

    content = settings.parameters.model_dump()
    peer = reference.extractor(settings.parameters)
    images = [Scan.from_array(part, volume.spacing_mm).to_itk() for part in (volume.hu, lungs > 0)]
    resampled = best_of(1, lambda: peer.loadImage(*images, **peer.settings))
    print(f"  pyradiomics, resampling: {resampled.seconds:.0f} s", flush=True)
    theirs = Side(resampled.seconds)
    for kind, overrides in content["imageType"].items():
        image, mask = resampled.values
        share = 1.0
        setting = content["setting"] | {"resampledPixelSpacing": None}
        parameters = Parameters(imageType={kind: overrides}, featureClass=INTENSITY, setting=setting)
        if kind == "LBP3D":
            # pyradiomics would need tens of GB, so it gets a few slices and is scaled by their voxels.
            middle = slice(mask.GetDepth() // 2, mask.GetDepth() // 2 + LBP_SLICES)
            image, mask, whole = image[:, :, middle], mask[:, :, middle], mask
            share = Scan.from_itk(mask).values.sum() / Scan.from_itk(whole).values.sum()
        region = "lungs" if share == 1 else "slab"
        part = by_peer([(image, mask)], parameters, 1)
        theirs.seconds += part.seconds / share
        theirs.values |= {(region, name): value for (_, name), value in part.values.items()}
        if region == "slab":
            ours.values |= {(region, name): value for name, value in extract(image, mask, parameters).items()}
        scaled = "" if share == 1 else f", scaled from {share:.1%} of the voxels"
        print(f"  pyradiomics, {kind}: {part.seconds / share:.0f} s{scaled}", flush=True)
    return ours, theirs


def on_each(images, features, runs):
    return best_of(
        runs, lambda: {(n, name): v for n, pair in enumerate(images) for name, v in features(*pair).items()}
    )


def by_peer(images, parameters, runs):
    peer = reference.extractor(parameters)
    return on_each(images, lambda image, mask: reference.execute(peer, image, mask), runs)


def both_on_balls(volume, lungs, volumes_ml, *, cropped):
    """Balls of real lung, at seeded places, stand in for lesions."""
    rng = np.random.default_rng(0)
    hu, inside = (Scan.from_array(part, volume.spacing_mm) for part in (volume.hu, lungs > 0))
    images = []
    for centre, ml in zip(rng.choice(np.argwhere(inside.values), len(volumes_ml)), volumes_ml, strict=True):
        radius_mm = (ml * 750 / np.pi) ** (1 / 3)
        box = hu.widen(tuple(slice(at, at + 1) for at in centre), radius_mm / hu.spacing_mm + 2)
        away_mm = (np.moveaxis(np.mgrid[box], 0, -1) - centre) * hu.spacing_mm
        ball = np.zeros(lungs.shape, bool)
        ball[box] = np.linalg.norm(away_mm, axis=-1) <= radius_mm
        pair = hu, replace(inside, values=ball)
        images.append([(part.crop(box) if cropped else part).to_itk() for part in pair])
    step.warm_up(RadiomicsSettings())
    runs = 5 if len(images) == 1 and cropped else 2
    return on_each(images, extract, runs), by_peer(images, Parameters(), runs)


def lesion(volume, lungs):
    """107 features of 2 ml, cropped from the scan."""
    return both_on_balls(volume, lungs, [2], cropped=True)


def lesion_in_scan(volume, lungs):
    """107 features of 2 ml, with the whole scan as the image."""
    return both_on_balls(volume, lungs, [2], cropped=False)


def lesions(volume, lungs):
    """107 features of each of 200 cropped lesions, from 0.1 to 10 ml."""
    return both_on_balls(volume, lungs, np.geomspace(0.1, 10, 200), cropped=True)


TARGETS = {
    intensity: 30,
    default: 200,
    thromboembolism: 10,
    whole_lung: 15,
    lesion: 1,
    lesion_in_scan: 1,
    lesions: 1,
}
CASES = {case.__name__.replace("_", "-"): case for case in TARGETS}


def report(ours, theirs, target):
    """Print one case, and say whether it passed."""
    ratio = theirs.seconds / ours.seconds
    print(f"  Pulmonode {ours.seconds:.3f} s, pyradiomics {theirs.seconds:.3f} s")
    print(f"  {ratio:.1f} times as fast, target {target}")
    print(f"  Peak memory {ours.peak_gb:.2f} GB, limit {MEMORY_LIMIT_GB}")
    equal = True
    errors = []
    for (region, name), value in theirs.values.items():
        error = abs(ours.values[region, name] - value) / max(abs(value), 1e-6)
        if error <= (1e-6 if name.startswith("original") else 1e-4):
            errors.append(error)
        else:
            print(f"  {name} of {region} differs: {ours.values[region, name]} and {value}")
            equal &= name == EXCEPTED
    print(
        f"  {len(errors):,} of {len(theirs.values):,} values agree, to {max(errors):.0e} or better",
        flush=True,
    )
    return equal and ratio >= target and ours.peak_gb < MEMORY_LIMIT_GB


def main():
    parser = parser_for(__doc__)
    parser.add_argument(
        "cases", nargs="*", metavar="CASE", type=one_of(CASES), help=f"{', '.join(CASES)}; all by default"
    )
    parser.add_argument("--series", default=BENCHMARK_CHEST)
    parser.add_argument("--lungs", help="a lung mask, in place of our own segmentation")
    arguments = parser.parse_args()
    image = read_image(arguments.series)
    if arguments.lungs:
        lungs = image.read_labels(arguments.lungs)
    else:
        from pulmonode.models.segmentation import segment

        lungs = segment(image.volume, load_profile().segmentation).masks.lungs
    print(f"{np.count_nonzero(lungs):,} voxels of lung, {thread_count()} threads")
    passed = True
    for name in arguments.cases or CASES:
        print(f"{name}: {CASES[name].__doc__}", flush=True)
        passed &= report(*CASES[name](image.volume, lungs), TARGETS[CASES[name]])
    raise SystemExit(0 if passed else 1)


if __name__ == "__main__":
    main()
