"""Which models a profile accepts, and which scans get their score."""

from dataclasses import replace

import pandas as pd
import pytest

from pulmonode import context, pipeline
from pulmonode.config.profile import Profile, load_profile
from pulmonode.config.scores import Scoring
from pulmonode.errors import SettingsError
from pulmonode.findings import CLINICAL, Context, GivenMasks, Measured, Measurement
from pulmonode.models import extraction, prognosis
from pulmonode.models.network import SHIPPED
from pulmonode.phantom import make_phantom
from pulmonode.tables.columns import column_name, split_name
from pulmonode.volume import Acquisition
from tests.models.toys import save_toy, toy_fit, toy_table

DEFAULT = load_profile("default")
MADE = extraction.describe(DEFAULT)
THIN = Acquisition(slice_thickness_mm=1.25, kernel="B70f", contrast=False, patient_age_years=60)
TEXTURE = "lungs.original_glcm_Contrast"


@pytest.fixture
def model(tmp_path):
    """Gives the profile with a model of these inputs, and scikit-learn's probability for given values."""

    def make(ranges, profile=DEFAULT, **more):
        table = toy_table(ranges)
        fitted = toy_fit(table)
        save_toy(tmp_path, fitted, table, **{"extraction": {"": MADE}} | more)
        scoring = Scoring.model_validate({"models": str(tmp_path)})
        return profile.with_scoring(scoring), lambda *row: pytest.approx(fitted.predict_proba([row])[0, 1])

    return make


def scan(values, **changes):
    measurements = tuple(
        Measurement(name.partition(".")[2], value, "1", name.partition(".")[0], "Why." * (value is None))
        for name, value in values.items()
    )
    return replace(
        Measured(acquisition=THIN, measurements=measurements, extraction=MADE, partial=False), **changes
    )


def score(profile, measured, **context):
    return prognosis.measure(measured, Context(**context), profile)[0][-1]


def custom(**blocks):
    return Profile.model_validate({"name": "custom", **blocks})


def setting(**values):
    return custom(radiomics={"parameters": {"setting": values}})


def test_a_score_comes_with_its_models_name_version_meaning_and_validation(model, tmp_path):
    profile, expected = model({"lungs.volume": (3000, 6000), "lungs.patient_age": (40, 90)})
    found = score(profile, scan({"lungs.volume": 5500}))
    assert (found.concept, found.region, found.value) == ("risk_toy", "scores", expected(5500, 60))
    assert found.note.startswith("Probability of a made-up event.")
    assert "AUC 0.71 (IQR 0.65 to 0.78) in toy splits; 40 patients, 20 events" in found.note
    assert (
        f'"version": "{found.note.split("Model toy, version ")[1][:8]}"'
        in (tmp_path / "model.json").read_text()
    )


@pytest.mark.parametrize(
    ("volume", "changes", "cause"),
    [
        (7000, {}, "lungs.volume is 7000, outside the training range of 3000 to 6000"),
        (None, {}, "lungs.volume is missing"),
        (4000, {"partial": True}, "cuts the lungs off"),
        (4000, {"acquisition": replace(THIN, slice_thickness_mm=3)}, "3 mm thick"),
        (4000, {"acquisition": replace(THIN, contrast=True)}, "contrast-enhanced"),
        (4000, {"extraction": extraction.describe(DEFAULT, GivenMasks(lungs=[]))}, "a given mask"),
    ],
)
def test_a_scan_unlike_the_training_scans_gets_a_cause_and_no_score(model, volume, changes, cause):
    scans = pd.DataFrame({"slice_thickness_mm": [1, 1], "kernel": ["B30f", ""], "contrast": [False, None]})
    profile, _ = model({"lungs.volume": (3000, 6000)}, scans=scans)
    assert "No training scan had the kernel B70f" in score(profile, scan({"lungs.volume": 4000})).note
    found = score(profile, scan({"lungs.volume": volume}, **changes))
    assert found.value is None
    assert cause in found.note


@pytest.mark.parametrize(
    ("column", "profile", "cause"),
    [
        (TEXTURE, setting(binWidth=10), "binWidth is 10.0 here, but was the default"),
        (TEXTURE, custom(radiomics={"parameters": {"imageType": {"Original": {"binCount": 8}}}}), "binCount"),
        (TEXTURE, load_profile("whole-lung"), "resampledPixelSpacing"),
        (TEXTURE, custom(radiomics={"regions": ["opacities"]}), "does not measure"),
        ("lungs.volume", custom(segmentation={"cleanup": "open-close"}), "cleanup"),
        ("opacities.volume", custom(segmentation={"opacities": "kmeans"}), "opacities"),
        ("lungs.severity_score", custom(segmentation={"lobes": None}), "does not measure"),
        ("entropy_cube.complexity_index", custom(entropy={"m": 2}), "entropy.m"),
        ("opacities.bilaterality", custom(lesions={"descriptors": False}), "does not measure"),
        ("lesion.normalised_glcm_Idn", DEFAULT, "does not measure"),
    ],
)
def test_a_profile_that_makes_a_feature_otherwise_refuses_the_model(model, column, profile, cause):
    with pytest.raises(SettingsError, match=cause):
        prognosis.warm_up(model({column: (0, 1)}, profile)[0])


@pytest.mark.parametrize(
    ("column", "profile"),
    [
        (TEXTURE, load_profile("pneumonia")),
        (TEXTURE, custom(entropy={"m": 2}, segmentation={"lobes": None, "device": "cpu"})),
        (
            TEXTURE,
            custom(radiomics={"parameters": {"imageType": {"Original": {}, "Square": {"binWidth": 5}}}}),
        ),
        ("lungs.volume", setting(binWidth=10)),
    ],
)
def test_settings_that_do_not_shape_its_features_leave_a_model_alone(model, column, profile):
    profile, expected = model({column: (0, 1)}, profile)
    assert score(profile, scan({column: 0.3}, extraction=extraction.describe(profile))).value == expected(0.3)


def test_new_shipped_weights_withhold_the_score_and_stop_nothing(model):
    profile, _ = model({TEXTURE: (0, 1)}, extraction={"": MADE | {"segmentation.lungs.weights": "0"}})
    assert "Withheld until it is trained again: segmentation.lungs.weights" in context.check(profile)[0]
    found = score(profile, scan({TEXTURE: 0.3}))
    assert found.value is None
    assert "segmentation.lungs.weights" in found.note


def test_features_of_other_masks_or_of_unknown_origin_are_refused(model):
    named = custom(segmentation={"lungs": {"engine": "pulmonode", "weights": SHIPPED / "lungs.safetensors"}})
    for profile, trained in ((named, "0"), (DEFAULT, "a given mask")):
        made = {"": MADE | {"segmentation.lungs.weights": trained}}
        with pytest.raises(SettingsError, match=r"segmentation\.lungs\.weights"):
            prognosis.warm_up(model({TEXTURE: (0, 1)}, profile, extraction=made)[0])
    with pytest.raises(SettingsError, match="did not say how its features were made"):
        prognosis.warm_up(model({"original_glcm_Contrast": (0, 1)}, extraction={})[0])


def test_a_profile_accepts_exactly_the_columns_that_the_pipeline_gives_under_it():
    profiles = [custom(predico=True, lesions={"features": True, "pneumonia_scores": True}), DEFAULT]
    profiles.append(custom(radiomics=None, entropy=None, lesions=None))
    volume = make_phantom(spacing_mm=(2.5, 4.0, 4.0))
    made = [
        {column_name(each.concept, each.region) for each in pipeline.analyze(volume, profile).measurements}
        for profile in profiles
    ]
    # A text that qualifies other values is no feature.
    columns = {name for name in made[0] if not name.endswith((".voxel_size", ".radiomics", ".patient_age"))}
    for profile, own in zip(profiles, made, strict=True):
        ours = extraction.describe(profile)
        accepted = {
            name for name in columns if not extraction.obstacle(profile, ours, ours, *split_name(name)[1:])
        }
        assert accepted == own & columns


def test_a_model_of_lesions_scores_each_and_the_patient_by_their_mean(model):
    profile, expected = model(
        {"lesion.volume": (1, 50), "lesion.distribution=peripheral": (0, 1)}, rows="lesion"
    )
    lesions = {"lesion_1.volume": 500, "lesion_2.volume": 30, "lesion_3.volume": 2}
    lesions |= {
        f"lesion_{n}.distribution": where for n, where in enumerate(["diffuse", "peripheral", "central"], 1)
    }
    large, second, third, patient = prognosis.measure(scan(lesions), Context(), profile)[0]
    assert (large.value, second.value, third.value) == (None, expected(30, 1), expected(2, 0))
    assert patient.value == pytest.approx((second.value + third.value) / 2)
    assert "2 of 3 lesions" in patient.note
    assert "Only 1 of 3" in score(profile, scan(lesions | {"lesion_2.volume": 400})).note
    assert "no lesion" in score(profile, scan({})).note


def test_a_model_of_two_reconstructions_is_scored_once_the_study_has_both(model):
    roles = {"sharp": "B7*", "soft": "B3*"}
    ranges = {f"sharp:{TEXTURE}": (10, 50), f"soft:{TEXTURE}": (0, 10)}
    profile, expected = model(ranges, roles=roles, extraction=dict.fromkeys(roles, MADE))
    sharp = scan({TEXTURE: 40}, series_uid="1")
    soft = scan({TEXTURE: 3}, series_uid="2", acquisition=replace(THIN, kernel="b30f"))
    assert score(profile, sharp, reconstructions=(soft,)).value == expected(40, 3)
    assert score(profile, soft, reconstructions=(sharp,)).value == expected(40, 3)
    for others, cause in [
        ((), "also needs the study's 'soft' reconstruction"),
        ((soft, soft), "2 series"),
        ((replace(soft, partial=True),), "cuts the lungs off"),
        ((replace(soft, extraction=extraction.describe(setting(binWidth=5))),), "binWidth"),
        ((replace(soft, measurements=()),), "did not measure"),
    ]:
        found = score(profile, sharp, reconstructions=others)
        assert found.value is None
        assert cause in found.note
    assert "this is not one" in score(profile, replace(sharp, acquisition=Acquisition())).note


def test_covariates_come_from_the_clinical_values_and_are_never_guessed(model):
    ranges = {"lungs.volume": (3000, 6000), "D-dimer": (0, 5), "stage=ii": (0, 1)}
    profile, expected = model(ranges, covariates=["D-dimer", "stage=i", "stage=ii"])

    def with_values(dimer, stage):
        values = {"table.D-dimer": dimer, "table.stage": stage}
        clinical = {key: Measurement(key, value, "1", CLINICAL, "Too old.") for key, value in values.items()}
        return score(profile, scan({"lungs.volume": 4000}), clinical=clinical)

    assert (with_values(2, "ii").value, with_values(2, "i").value) == (
        expected(4000, 2, 1),
        expected(4000, 2, 0),
    )
    assert "It lacks D-dimer. Too old." in with_values(None, "i").note
    assert "D-dimer is a limit" in with_values("<0.2", "i").note
    assert "none of the values seen in training: i, ii" in with_values(2, "2").note
