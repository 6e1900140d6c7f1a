"""Gathering what the pipeline needs to know beyond the scan, as plain data.

Nothing heavy is imported unless the profile names a model or a clinical table.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from pulmonode.config.profile import Profile
from pulmonode.dicom_io.errors import hushed, unfit_if_damaged
from pulmonode.dicom_io.patients import moment_of, patient_key
from pulmonode.dicom_io.results import FINDINGS_FILE, FINDINGS_FORMAT
from pulmonode.dicom_io.series import Series
from pulmonode.dicom_io.source import describe_source
from pulmonode.errors import SettingsError
from pulmonode.findings import CLINICAL, Context, Measured, Measurement, Moment
from pulmonode.models.card import Card
from pulmonode.tables.quantities import QUANTITIES
from pulmonode.volume import Acquisition


def check(profile: Profile) -> list[str]:
    """What the profile will score, in words. Raises SettingsError if its models or table do not suit it."""
    columns = _clinical_columns(profile)
    lines = [_describe(card, profile) for card in _cards(profile)]
    if profile.clinical:
        from pulmonode.tables.clinical import check_table

        flaws = check_table(profile.clinical, _quantities(profile), columns)
        lines += flaws or ["The clinical table has what its scores need."]
    elif columns:
        raise SettingsError(
            f"models: a model needs {', '.join(columns)}. Name a table of them under `clinical`."
        )
    return lines


def _describe(card: Card, profile: Profile) -> str:
    from pulmonode.models.risk_scores import why_outdated

    line, cause = f"Probability of {card.meaning}. {card.title}", why_outdated(card, profile)
    return f"{line} Withheld until it is trained again: {cause}." if cause else line


def gather(series: Series, profile: Profile, earlier: Iterable[Path]) -> Context:
    """`earlier` are folders of results that may bear on this one. Those of other patients are passed over."""
    with hushed(), unfit_if_damaged("The patient or study information"):
        source: dict = describe_source(series)
    documents = [document for folder in earlier if (document := _document(Path(folder)))]
    siblings = (each for each in documents if _needs_earlier(profile) and _is_sibling(each["source"], source))
    return Context(
        clinical=_clinical(source, profile) if profile.models or profile.predico else {},
        reconstructions=tuple(map(_measured, siblings)),
        moment=_moment(source),
        history=tuple(
            (moment, _measured(each))
            for each in documents
            if (moment := _moment_if_earlier(each["source"], source))
        ),
    )


def _clinical(source: dict, profile: Profile) -> dict[str, Measurement]:
    sex = source["patient"]["sex"]
    clinical = {"sex": Measurement("sex", sex, "1", CLINICAL)} if sex else {}
    if profile.clinical:
        from pulmonode.tables.clinical import look_up

        wanted = _quantities(profile), _clinical_columns(profile)
        clinical |= look_up(profile.clinical, source["patient"], source["study"], *wanted)
    return clinical


def _needs_earlier(profile: Profile) -> bool:
    return any(card.roles for card in _cards(profile))


class Shelf:
    """The results in a folder by their study, kept only if the profile has a use for them."""

    def __init__(self, folder: Path, profile: Profile) -> None:
        self._needed = _needs_earlier(profile)
        self._by_study: dict[str, set[Path]] = defaultdict(set)
        for path in folder.glob(f"[!.]*/{FINDINGS_FILE}") if self._needed else ():
            self.add(path.parent)

    def add(self, result: Path) -> None:
        if self._needed and (document := _document(result)):
            self._by_study[document["source"]["study"]["uid"]].add(result)

    def beside(self, series: Series) -> list[Path]:
        return sorted(self._by_study.get(series.header.StudyInstanceUID, ()))


def _quantities(profile: Profile) -> list[str]:
    return list(QUANTITIES) if profile.predico else ["age"]


def _cards(profile: Profile) -> list[Card]:
    if not profile.models:
        return []
    from pulmonode.models.risk_scores import load_models

    return [bundle.card for bundle in load_models(profile)]


def _clinical_columns(profile: Profile) -> dict[str, bool]:
    """The models' covariates, and whether each is text."""
    inputs = [each for card in _cards(profile) for each in card.inputs]
    return {each.column: bool(each.levels) for each in inputs if each.source == "table"}


def _document(folder: Path) -> dict | None:
    """None for a result that is gone, damaged or of a later release: it must not fail the patient's next."""
    try:
        document = json.loads((folder / FINDINGS_FILE).read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return document if document["format"] <= FINDINGS_FORMAT else None


def _is_sibling(other: dict, own: dict) -> bool:
    return (
        other["patient"] == own["patient"]
        and other["study"]["uid"] == own["study"]["uid"]
        and other["series"]["uid"] != own["series"]["uid"]
    )


def _moment(source: dict) -> Moment | None:
    return moment_of(source["study"]["date"], source["study"]["time"])


def _moment_if_earlier(other: dict, own: dict) -> Moment | None:
    """When `other` was made, if it is an earlier study of the same patient."""
    then, now = _moment(other), _moment(own)
    patients = other["patient"], own["patient"]
    theirs, ours = (patient_key(each["id"], each["name"], each["birth_date"]) for each in patients)
    issuers = {each["issuer"] for each in patients} - {""}
    same_patient = ours and ours == theirs and len(issuers) <= 1
    is_earlier = then and now and then.precedes(now) and other["study"]["uid"] != own["study"]["uid"]
    return then if same_patient and is_earlier else None


def _measured(document: dict) -> Measured:
    acquisition = {key: value for key, value in document["source"]["acquisition"].items() if key != "lossy"}
    return Measured(
        series_uid=document["source"]["series"]["uid"],
        acquisition=Acquisition(**acquisition),
        measurements=tuple(Measurement(**each) for each in document["measurements"]),
        extraction=document["extraction"],
        partial=document["partial"],
    )
