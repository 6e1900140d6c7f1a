"""How features were made, and whether a profile makes a model's features in the same way.

The record is flat, holds only the settings that shape a value, and leaves out those at their default. So it
is short enough for a cell of the export, and a setting that a later release adds does not change it.
"""

import re
from collections.abc import Iterator, Mapping

from pydantic import JsonValue

from pulmonode.config.engines import OwnEngine
from pulmonode.config.profile import Profile
from pulmonode.findings import Extraction, GivenMasks, Lobe, region_name
from pulmonode.models import predico
from pulmonode.models.engines import load_engine
from pulmonode.models.lesion_scores import INPUTS as SCORE_INPUTS
from pulmonode.models.segmentation import PARTS

FORMAT = 1

_GIVEN = "a given mask"
_IMAGE_TYPES = "radiomics.parameters.imageType"
_CHOOSE_BUT_DO_NOT_SHAPE = re.compile(
    r"segmentation\.device|entropy\.scales|lesions\.(descriptors|features|pneumonia_scores)"
    r"|radiomics\.(engine|regions|reported|parameters\.featureClass.*|.*\.(sigma|additionalInfo))"
)
_FEATURE = re.compile(r"(?!normalised_)(.+)_(firstorder|shape|shape2D|glcm|glrlm|glszm|gldm|ngtdm)_\w+")
_LOBES = {region_name(lobe) for lobe in Lobe}
_STEPS = {"segmentation", "densitometry", "radiomics", "entropy", "lesions"}


def describe(profile: Profile, given: GivenMasks | None = None) -> Extraction:
    defaults = dict(_flatten(Profile(name="").model_dump(mode="json", include=_STEPS)))
    own = dict(_flatten(profile.model_dump(mode="json", include=_STEPS)))
    record: Extraction = {"format": FORMAT}
    for key, value in own.items():
        unset = defaults.get(key)
        if key.startswith(_IMAGE_TYPES):
            unset = own.get(f"radiomics.parameters.setting.{key.rpartition('.')[2]}")
        if value != unset and not _CHOOSE_BUT_DO_NOT_SHAPE.fullmatch(key):
            record[key] = value
    if profile.radiomics and profile.radiomics.slices:
        record["radiomics.slices"] = f"{profile.radiomics.slices} of {profile.radiomics.regions[0]}"
    for part in PARTS:
        key = f"segmentation.{part}.weights"
        if getattr(given, part, None) is not None:
            record[key] = _GIVEN
        elif chosen := getattr(profile.segmentation, part):
            record[key] = load_engine(chosen, part, profile.segmentation.device).sha256[:12]
    return record


def but_for_upgrades(profile: Profile, ours: Extraction, trained: Extraction) -> Extraction:
    """`ours` with training's weights where the profile takes the shipped ones, which upgrades replace."""
    parts = (part for part in PARTS if getattr(profile.segmentation, part) == OwnEngine())
    keys = (f"segmentation.{part}.weights" for part in parts)
    return ours | {key: trained[key] for key in keys if trained.get(key, _GIVEN) != _GIVEN}


def obstacle(profile: Profile, ours: Extraction, trained: Extraction, region: str, concept: str) -> str:
    """Why `profile`, described by `ours`, does not measure a concept as training did. "" if it does."""
    blocks = _blocks_behind(profile, region, concept)
    on_lobes = region in _LOBES or concept in ("severity_score", "location")
    if on_lobes and not profile.segmentation.lobes:
        blocks = None
    if blocks is None:
        return f"it does not measure {region}.{concept}"
    for key in sorted(ours.keys() | trained.keys()):
        matters = key.startswith(("segmentation.", *blocks)) and (on_lobes or ".lobes." not in key)
        if matters and ours.get(key) != trained.get(key):
            here, then = (each.get(key, "the default") for each in (ours, trained))
            return f"{key} is {here} here, but was {then} for the training features"
    return ""


def _blocks_behind(profile: Profile, region: str, concept: str) -> tuple[str, ...] | None:
    """How the keys start that shape a measurement beyond its masks. None if the profile does not make it."""
    radiomics, entropy, lesions = profile.radiomics, profile.entropy, profile.lesions
    if feature := _FEATURE.fullmatch(concept):
        if not radiomics or region not in (("slice",) if radiomics.slices else radiomics.regions):
            return None
        parameters, dimensions = radiomics.parameters, radiomics.dimensions
        if concept not in parameters.names(dimensions):
            return None
        overrides = (
            f"{_IMAGE_TYPES}.{kind}."
            for kind in parameters.imageType
            if feature[1] in parameters.settings_of(kind).image_names(kind, dimensions)
        )
        return "radiomics.slices", "radiomics.parameters.setting.", *overrides
    if region == "entropy_cube":
        scale = concept.removeprefix("fuzzy_entropy_scale_")
        return ("entropy.",) if entropy and not (scale.isdecimal() and int(scale) > entropy.scales) else None
    if concept.startswith("normalised_"):
        _, family, name = concept.split("_", 2)
        scored = name in SCORE_INPUTS.get(family, ())
        made = bool(lesions and (lesions.features or (scored and lesions.pneumonia_scores)))
    elif concept in ("psg_score", "nsg_score", "pneumonia_pattern"):
        made = bool(lesions and lesions.pneumonia_scores)
    elif concept == predico.CONCEPT:
        return () if profile.predico else None
    elif region == "opacities" and concept not in ("volume", "mean_attenuation"):
        made = bool(lesions and lesions.descriptors)
    elif region == "lesion" or concept == "lesion_count":
        made = bool(lesions)
    else:
        return ("densitometry.",) if concept == "severity_score" else ()
    return ("lesions.",) if made else None


def _flatten(block: Mapping[str, JsonValue], prefix: str = "") -> Iterator[tuple[str, JsonValue]]:
    for key, value in block.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
