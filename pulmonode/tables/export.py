"""Results, as their findings.json files, to one tidy table."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd

from pulmonode.errors import SettingsError, UnfitInput
from pulmonode.findings import Measurement
from pulmonode.progress import Progress, quiet
from pulmonode.tables.columns import (
    EXTRACTION,
    KERNEL_PATTERN,
    Rows,
    Values,
    has_role,
    measurement_rows,
    with_role,
)
from pulmonode.tables.ids import Key
from pulmonode.tables.read import some

FINDINGS_FILE = "findings.json"
NEWEST_FORMAT = 1


@dataclass(frozen=True, eq=False)
class _Series:
    """One findings.json, with only the measurements that the table has."""

    document: dict[str, Any]
    rows: dict[int | None, Values]

    def __getitem__(self, block: str) -> dict[str, Any]:
        return self.document["source"][block]

    @property
    def day(self) -> date | None:
        try:
            return date.fromisoformat(self["study"]["date"])
        except ValueError:
            return None

    @property
    def rank(self) -> tuple[object, ...]:
        """Lowest is best: whole lungs, lossless, thin slices, then the first that the scanner made."""
        number = self["series"]["number"]
        return (
            self.document["partial"],
            self["acquisition"]["lossy"],
            round(self["acquisition"]["slice_thickness_mm"] or self["grid"]["spacing_mm"][0], 2),
            int(number) if number.isdecimal() else 0,
            self["series"]["uid"],
        )


def find_results(folders: Iterable[Path]) -> list[Path]:
    """The findings.json files under folders from `analyze`, the oldest first."""
    found = []
    for folder in folders:
        if not folder.is_dir():
            raise SettingsError(f"There is no folder {folder}.")
        if any((each / "node.lock").exists() for each in (folder, folder.resolve().parent)):
            raise SettingsError(f"{folder} holds a node's results. Export it with --config and no folder.")
        found += [
            path
            for path in folder.rglob(FINDINGS_FILE)
            # Neither a result that is half written, nor one whose series a later run has refused.
            if not re.fullmatch(r"\..+\.(draft|old)", path.parent.name)
            and not (path.parent.parent / f"{path.parent.name}.not-analysed.json").exists()
        ]
    return sorted(found, key=lambda path: (path.stat().st_mtime_ns, path))


def export_table(
    results: Sequence[Path],
    *,
    key: Key | None,
    rows: Rows = "study",
    roles: Mapping[str, str] | None = None,
    profile: str | None = None,
    progress: Progress = quiet,
) -> tuple[pd.DataFrame, list[str]]:
    """The table, and notes on what it leaves out. Of a series' `results`, the last counts.

    Without a `key` it holds identifiers. `roles` are patterns of kernels, by the role's name.
    """
    if roles and rows != "study":
        raise SettingsError("--role needs --rows study: lesions and slices of two series do not pair up.")
    left_out: Counter[str] = Counter()
    everything = _newest(results, rows, profile, left_out, progress)
    studies = defaultdict(list)
    for series in everything:
        studies[series["patient"]["id"], series["study"]["uid"]].append(series)
    chosen = [each for study in studies.values() if (each := _choose(study, roles or {}, left_out))]
    if not chosen:
        kernels = sorted({series["acquisition"]["kernel"] or "" for series in everything})
        raise UnfitInput(f"No study has its own series for every role. The kernels are {some(kernels)}.")

    first_day: dict[str, date] = {}
    for series in everything:
        if patient := series.day and series["patient"]["id"]:
            first_day[patient] = min(series.day or date.max, first_day.get(patient, date.max))
    records = []
    for by_role in chosen:
        main = next(iter(by_role.values()))
        left_out[f"Studies with no {rows}"] += not main.rows
        for number in sorted(main.rows, key=lambda number: number or 0):
            record = _study_columns(main, key, first_day, {} if number is None else {rows: number})
            for role, series in by_role.items():
                own = _series_columns(series, key) | series.rows[number]
                own[EXTRACTION] = json.dumps(
                    series.document["extraction"], sort_keys=True, separators=(",", ":")
                )
                own |= {KERNEL_PATTERN: roles[role]} if roles else {}
                record |= {with_role(name, role): value for name, value in own.items()}
            records.append(record)
    if not records:
        raise UnfitInput(f"No result has a measurement for a {rows}. Check the profile that made them.")
    # By pseudonym, so that the order of the rows does not give the IDs away.
    records.sort(key=lambda row: (row["patient"], row["days_since_first_study"] or 0, row["study"]))
    frame = pd.DataFrame(records).astype({"days_since_first_study": "Int64"})
    notes = [f"{what}: {count}, left out." for what, count in left_out.items() if count]
    return frame[sorted(frame.columns, key=_place)], notes + _doubts(everything, frame)


def _newest(
    results: Sequence[Path], rows: Rows, profile: str | None, left_out: Counter[str], progress: Progress
) -> list[_Series]:
    newest, profiles, patient_of = {}, set(), {}
    for done, path in enumerate(results):
        progress("results", done, len(results))
        series = _read(path, rows)
        patient_of[series["series"]["uid"]] = series["patient"]
        profiles.add(made_by := series.document["provenance"]["profile"])
        if profile and made_by.casefold() != profile.casefold():
            left_out["Results of another profile"] += 1
        else:
            left_out["Results that a later one of the same series replaces"] += (
                series["series"]["uid"] in newest
            )
            newest[series["series"]["uid"]] = series
    progress("results", len(results), len(results))
    current = [series for uid, series in newest.items() if series["patient"] == patient_of[uid]]
    left_out["Results whose patient has since been corrected"] = len(newest) - len(current)
    if not current:
        if profiles:
            raise SettingsError(f"No result has the profile {profile!r}. They have {some(sorted(profiles))}.")
        raise UnfitInput("There are no results to export.")
    return current


def _read(path: Path, rows: Rows) -> _Series:
    try:
        document = json.loads(path.read_bytes())
        if document["format"] > NEWEST_FORMAT:
            raise UnfitInput(f"{path} comes from a later release of Pulmonode. Upgrade this one.")
        measurements = (Measurement(**each) for each in document.pop("measurements"))
        series = _Series(document, measurement_rows(measurements, rows))
        _ = series.rank, series.day, _series_columns(series, None), document["extraction"]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UnfitInput(f"{path} is damaged, or is not a result of Pulmonode. Analyse it again.") from None
    return series


def _choose(study: list[_Series], roles: Mapping[str, str], left_out: Counter[str]) -> dict[str, _Series]:
    """The best series for each role. Nothing, unless each role has one of its own."""
    chosen = {}
    for role, pattern in (roles or {"": "*"}).items():
        if fitting := [series for series in study if has_role(pattern, series["acquisition"]["kernel"])]:
            chosen[role] = min(fitting, key=lambda series: series.rank)
    if len(set(chosen.values())) < len(roles):
        left_out["Studies without a series of its own for every role"] += 1
        return {}
    left_out["Further series of a study (--role puts them side by side)"] += len(study) - len(chosen)
    return chosen


def _study_columns(
    series: _Series, key: Key | None, first_day: Mapping[str, date], number: Mapping[str, int]
) -> dict[str, Any]:
    patient, study, day = series["patient"], series["study"], series.day
    identifiers = {
        "patient_name": patient["name"],
        "birth_date": re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", patient["birth_date"]),
        "study_date": day and day.isoformat(),
        "accession_number": study["accession_number"],
    }
    return {
        "patient": key.pseudonym(patient["id"]) if key else patient["id"],
        "study": key.pseudonym(study["uid"]) if key else study["uid"],
        **number,
        **({} if key else identifiers),
        "days_since_first_study": (day - first_day.get(patient["id"], day)).days if day else None,
        "age": series["acquisition"]["patient_age_years"],
        "sex": patient["sex"],
    }


def _series_columns(series: _Series, key: Key | None) -> dict[str, Any]:
    acquisition, uid = series["acquisition"], series["series"]["uid"]
    yes_or_no = {True: "yes", False: "no", None: None}
    return {
        "series": key.pseudonym(uid) if key else uid,
        # Typed by hand at the scanner, so it may name the patient.
        **({} if key else {"series_description": series["series"]["description"]}),
        "scanner": acquisition["manufacturer"],
        "kernel": acquisition["kernel"],
        "slice_thickness_mm": acquisition["slice_thickness_mm"],
        "kvp": acquisition["kvp"],
        "contrast": yes_or_no[acquisition["contrast"]],
        "partial": yes_or_no[series.document["partial"]],
        "warnings": " ".join(series.document["warnings"]),
        "profile": series.document["provenance"]["profile"],
        "version": series.document["provenance"]["version"],
    }


def _place(column: str) -> int:
    """What describes the scan comes first, then the measurements, then how they were made."""
    return 1 if "." in column else 2 * column.endswith((EXTRACTION, KERNEL_PATTERN))


def _doubts(everything: list[_Series], frame: pd.DataFrame) -> list[str]:
    stated = defaultdict(set)
    for series in everything:
        for field in ("issuer", "birth_date"):
            if series["patient"]["id"] and series["patient"][field]:
                stated[series["patient"]["id"], field].add(series["patient"][field])
    counts = {
        "Rows whose scan has no patient ID, so that they cannot be joined": (frame["patient"] == "").sum(),
        "Patient IDs with more than one birth date or issuer, which may be different people": len(
            {patient for (patient, _), values in stated.items() if len(values) > 1}
        ),
    }
    notes = [f"{what}: {count}." for what, count in counts.items() if count]
    if any(frame[name].nunique() > 1 for name in frame.columns if name.endswith(EXTRACTION)):
        notes.append("The rows were not all measured in the same way. To train on them, choose a --profile.")
    return notes
