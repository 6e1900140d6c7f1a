"""Trained models applied to a scan: refused at start if they cannot be right, withheld where they are not."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import pandas as pd

from pulmonode.config.profile import Profile
from pulmonode.config.scores import ModelSettings
from pulmonode.errors import SettingsError
from pulmonode.findings import RISK, SCORES, Context, Extraction, Measured, Measurement
from pulmonode.models import extraction
from pulmonode.models.bundle import CARD_FILE, Bundle, folder_of, load_bundle
from pulmonode.models.card import Card, Input, Protocol
from pulmonode.tables.columns import (
    Values,
    has_role,
    measurement_rows,
    split_indicator,
    split_name,
    split_role,
)


class _Withheld(Exception):
    """The message is the cause."""


@lru_cache(maxsize=16)
def _load(models: tuple[ModelSettings, ...], stamps: tuple[object, ...]) -> list[Bundle]:
    return [load_bundle(model.folder) for model in models]


def load_models(profile: Profile) -> list[Bundle]:
    """The profile's models. Raises SettingsError if its settings differ from those of their features."""
    bundles = _load(profile.models, tuple(_stamp(model.folder) for model in profile.models))
    ours, names = extraction.describe(profile), [bundle.card.name for bundle in bundles]
    for model, bundle in zip(profile.models, bundles, strict=True):
        card = bundle.card
        refusal = f"models: {model.folder} does not suit the profile '{profile.name}': "
        if names.count(card.name) > 1:
            raise SettingsError(
                f"{refusal}two models are named '{card.name}'. Change `name` in a {CARD_FILE}."
            )
        for role in _roles(card):
            if role not in card.extraction:
                raise SettingsError(
                    f"{refusal}its training table did not say how its features were made. Train it on "
                    "a table from `pulmonode export`, and keep the column `extraction`."
                )
            by_settings = extraction.but_for_upgrades(profile, ours, card.extraction[role])
            if cause := _obstacle(card, role, profile, by_settings):
                raise SettingsError(
                    f"{refusal}{cause}. Name the model only in a profile like the one that measured its "
                    "cohort, or measure the cohort with this one and train again."
                )
    return bundles


def why_outdated(card: Card, profile: Profile) -> str:
    """Why a model that `load_models` accepts will withhold every score, or ""."""
    causes = (_obstacle(card, role, profile, extraction.describe(profile)) for role in _roles(card))
    return next(filter(None, causes), "")


def _stamp(path: Path) -> object:
    card = folder_of(path) / CARD_FILE
    return card.exists() and card.stat().st_mtime_ns


def measure(
    scan: Measured, context: Context, profile: Profile
) -> tuple[list[Measurement], list[Measurement]]:
    """Each model's score, and the values from beyond the scan that the scores rest on."""
    scores: list[Measurement] = []
    used: list[Measurement] = []
    for model, bundle in zip(profile.models, load_models(profile), strict=True):
        card = bundle.card
        concept = RISK + card.name
        try:
            series = _series_by_role(card, scan, context, profile)
            rows = _rows(card, series, context)
            used += _from_beyond(card, series, scan, context)
            by_row = _score_rows(bundle, rows, model.range_margin)
            if card.rows != "study":
                scores += [
                    Measurement(concept, value, "1", f"{card.rows}_{number}", cause, card.rows == "lesion")
                    for number, (value, cause) in zip(rows, by_row, strict=True)
                ]
            value, basis = _mean(by_row, card)
        except _Withheld as cause:
            scores.append(Measurement(concept, None, "1", SCORES, f"{cause} {card.title}"))
        else:
            side = "At or above" if value >= card.threshold else "Below"
            notes = [
                f"Probability of {card.meaning}. {side} the model's threshold of {card.threshold:.2f}.",
                basis,
                *(_protocol(card, role).caveat(each.acquisition) for role, each in series.items()),
                card.title,
            ]
            scores.append(Measurement(concept, value, "1", SCORES, " ".join(filter(None, notes))))
    return scores, used


def _roles(card: Card) -> list[str]:
    return list(dict.fromkeys(split_role(each.name)[0] for each in card.inputs if each.source == "scan"))


def _columns(card: Card, role: str) -> list[str]:
    names = (each.column for each in card.inputs if each.source == "scan")
    return list(dict.fromkeys(name for name in names if split_role(name)[0] == role))


def _protocol(card: Card, role: str) -> Protocol:
    return card.protocols.get(role) or Protocol()


def _obstacle(card: Card, role: str, profile: Profile, made: Extraction) -> str:
    causes = (
        extraction.obstacle(profile, made, card.extraction[role], *split_name(column)[1:])
        for column in _columns(card, role)
    )
    return next(filter(None, causes), "")


def _series_by_role(card: Card, scan: Measured, context: Context, profile: Profile) -> dict[str, Measured]:
    """The series that the model's features come from. One of them is the scan itself."""

    def objection(role: str, series: Measured) -> str:
        if series.partial:
            return "The scan cuts the lungs off."
        if cause := _obstacle(card, role, profile, series.extraction):
            return f"The features were not made as in training: {cause}."
        if series is not scan:
            measured = measurement_rows(series.measurements, "study", role).get(None, {})
            if absent := [column for column in _columns(card, role) if column not in measured]:
                return f"Its profile did not measure {absent[0]}."
        return _protocol(card, role).objection(series.acquisition)

    def fits(role: str, series: Measured) -> bool:
        return not role or has_role(card.roles[role], series.acquisition.kernel or "")

    roles = _roles(card)
    own = next((role for role in roles if fits(role, scan)), None)
    if roles and own is None:
        kernels = " or ".join(card.roles[role] for role in roles)
        raise _Withheld(f"The model takes reconstructions whose kernel is {kernels}, and this is not one.")
    chosen = {}
    for role in roles:
        found = [scan] if role == own else [each for each in context.reconstructions if fits(role, each)]
        if role != own and not found:
            raise _Withheld(
                f"The model also needs the study's '{role}' reconstruction (kernel {card.roles[role]}). "
                "The score is in the report of whichever is analysed last."
            )
        fit = [each for each in found if not objection(role, each)]
        if not fit:
            where = "" if role == own else f"In the '{role}' reconstruction: "
            raise _Withheld(where + objection(role, found[0]))
        if len(fit) > 1:
            raise _Withheld(f"{len(fit)} series of the study could be its '{role}' reconstruction.")
        chosen[role] = fit[0]
    return chosen


def _rows(card: Card, series: Mapping[str, Measured], context: Context) -> dict[int | None, list[float]]:
    """The model's inputs for the study, or for each lesion or slice. NaN is a value that is withheld."""
    study: Values = {}
    parts: dict[int | None, Values] = {None: {}} if card.rows == "study" or not series else {}
    for role, each in series.items():
        study |= measurement_rows(each.measurements, "study", role).get(None, {})
        if card.rows != "study":
            parts |= measurement_rows(each.measurements, card.rows, role)
    if not parts:
        raise _Withheld(f"There is no {card.rows} to score.")
    clinical = {each.name: _clinical(each, context) for each in card.inputs if each.source != "scan"}
    return {
        number: [
            _number(each.name, study | part) if each.source == "scan" else clinical[each.name]
            for each in card.inputs
        ]
        for number, part in parts.items()
    }


def _number(name: str, values: Values) -> float:
    column, level = split_indicator(name)
    value = values.get(column)
    if value is None:
        return float("nan")
    return float(value) if level is None else float(str(value).casefold() == level)


def _key(wanted: Input) -> str:
    return f"table.{wanted.column}" if wanted.source == "table" else wanted.source


def _clinical(wanted: Input, context: Context) -> float:
    """A clinical value is never filled in: an empty cell here more often means "not yet" than "not taken"."""
    column, level = split_indicator(wanted.name)
    known = context.clinical.get(_key(wanted))
    if known is None or known.value is None:
        unknown = (
            "No clinical table was consulted." if wanted.source == "table" else "The scan does not state it."
        )
        raise _Withheld(f"It lacks {column}. {known.note if known else unknown}")
    if level is None and isinstance(known.value, str):
        raise _Withheld(f"{column} is a limit, such as <5, and the model needs a number.")
    if level is not None and str(known.value).casefold() not in wanted.levels:
        raise _Withheld(f"{column} is none of the values seen in training: {', '.join(wanted.levels)}.")
    return _number(wanted.name, {column: known.value})


def _from_beyond(
    card: Card, series: Mapping[str, Measured], scan: Measured, context: Context
) -> list[Measurement]:
    return [
        *(context.clinical[_key(each)] for each in card.inputs if each.source != "scan"),
        *(
            Measurement("series_uid", each.series_uid, "1", f"{role} reconstruction")
            for role, each in series.items()
            if each is not scan
        ),
    ]


def _score_rows(
    bundle: Bundle, rows: Mapping[int | None, list[float]], margin: float
) -> list[tuple[float | None, str]]:
    table = pd.DataFrame(list(rows.values()), columns=bundle.columns)
    causes = bundle.objections(table, margin)
    in_range = iter(bundle.probabilities(table[[not cause for cause in causes]]).tolist())
    return [(None, cause) if cause else (next(in_range), "") for cause in causes]


def _mean(by_row: Sequence[tuple[float | None, str]], card: Card) -> tuple[float, str]:
    values = [value for value, _ in by_row if value is not None]
    if card.rows == "study":
        if not values:
            raise _Withheld(by_row[0][1])
        return values[0], ""
    counted = f"{len(values)} of {len(by_row)} {card.rows}s"
    if 2 * len(values) < len(by_row):
        raise _Withheld(f"Only {counted} are within the training range. {next(c for _, c in by_row if c)}")
    return sum(values) / len(values), f"The mean over {counted}."
