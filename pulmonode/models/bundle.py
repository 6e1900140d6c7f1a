"""A trained model as a folder: model.json, and its scikit-learn estimator in model.skops.

Loading runs no code from the folder: skops builds only the types that it trusts or that are listed here.
"""

import hashlib
import json
import sys
import warnings
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import sklearn
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from pulmonode.config.schema import validate
from pulmonode.config.scores import RANGE_MARGIN
from pulmonode.errors import SettingsError
from pulmonode.findings import Extraction
from pulmonode.models.card import FORMAT, Branch, Card, Input, Probe, Protocol, Validation
from pulmonode.tables.columns import Rows, split_indicator, with_role
from pulmonode.version import VERSION

__all__ = ["Bundle", "Split", "Validation", "load_bundle", "save_bundle"]

CARD_FILE, ESTIMATOR_FILE = "model.json", "model.skops"
MAX_BYTES = 200_000_000
PROBE_ROWS = 8
OBJECTIONS_SHOWN = 3

_TORCH_ADAPTER = "sklearn.externals.array_api_compat.torch"
_TRUSTED = [
    "numpy.dtype",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.feature_selection._univariate_selection.chi2",
    "sklearn.feature_selection._univariate_selection.f_classif",
    "sklearn.metrics._dist_metrics.EuclideanDistance64",
    "sklearn.metrics._dist_metrics.ManhattanDistance64",
    "sklearn.model_selection._split.StratifiedGroupKFold",
    "sklearn.model_selection._split.StratifiedKFold",
    "sklearn.neighbors._kd_tree.KDTree",
    "sklearn.tree._tree.Tree",
    "sklearn.utils._bunch.Bunch",
]


@dataclass(frozen=True)
class Split:
    """One estimator for the rows whose `column` is `at` or less, and one for the rest."""

    column: str
    at: float
    below: BaseEstimator
    above: BaseEstimator


@dataclass(frozen=True, eq=False)
class Bundle:
    card: Card
    estimators: list[BaseEstimator]

    @property
    def columns(self) -> list[str]:
        return [each.name for each in self.card.inputs]

    def probabilities(self, table: pd.DataFrame) -> NDArray[np.float64]:
        """Of the event, for each row. NaN where a value is missing that training always had."""
        table = table[self.columns].astype(float)
        needed = [each.name for each in self.card.inputs if not each.sometimes_empty]
        whole = table[needed].notna().all(axis=1).to_numpy()
        found = np.full(len(table), np.nan)
        found[whole] = _predict(self.estimators, self.card.branch, table[whole])
        return found

    def objections(self, table: pd.DataFrame, margin: float = RANGE_MARGIN) -> list[str]:
        """For each row, why its score is withheld, or "" if it lies within the training range."""
        found = []
        for row in table[self.columns].to_numpy(float):
            causes = [
                cause
                for each, value in zip(self.card.inputs, row, strict=True)
                if (cause := each.objection(None if np.isnan(value) else value, margin))
            ]
            if more := causes[OBJECTIONS_SHOWN:]:
                causes[OBJECTIONS_SHOWN:] = [f"{len(more)} more of the inputs are out of range or missing."]
            found.append(" ".join(causes))
        return found


def save_bundle(
    folder: Path,
    estimator: BaseEstimator | Split,
    training: pd.DataFrame,
    *,
    name: str,
    meaning: str,
    recipe: str,
    threshold: float,
    validation: Validation,
    rows: Rows = "study",
    covariates: Iterable[str] = (),
    extraction: Mapping[str, Extraction] | None = None,
    roles: Mapping[str, str] | None = None,
    scans: pd.DataFrame | None = None,
) -> Bundle:
    """`training` has the estimator's columns, in its order. `scans` has the export's scanner columns."""
    estimators, branch = [estimator], None
    if isinstance(estimator, Split):
        estimators = [estimator.below, estimator.above]
        branch = Branch(column=estimator.column, at=estimator.at)
    clinical, extraction = set(covariates), dict(extraction or {})
    inputs = tuple(
        Input(
            name=column,
            low=values.min(),
            high=values.max(),
            clinical=column in clinical,
            sometimes_empty=values.isna().any() and not (branch and column == branch.column),
            levels=_levels(column, clinical),
        )
        for column, values in training.astype(float).items()
    )
    shares = np.random.default_rng(0).uniform(0.05, 0.95, (PROBE_ROWS, len(inputs)))
    made_up = pd.DataFrame({x.name: x.low + (x.high - x.low) * shares[:, n] for n, x in enumerate(inputs)})
    probe = Probe(
        rows=made_up.to_numpy().tolist(), probabilities=_predict(estimators, branch, made_up).tolist()
    )
    behaviour = (inputs, branch, threshold, _predict(estimators, branch, training).round(9).tolist())
    stored = _skops().dumps(estimators, compression=zipfile.ZIP_DEFLATED)
    card = Card(
        name=name,
        version=hashlib.sha256(repr(behaviour).encode()).hexdigest()[:8],
        meaning=meaning,
        recipe=recipe,
        rows=rows,
        threshold=threshold,
        validation=validation,
        inputs=inputs,
        branch=branch,
        extraction=extraction,
        roles=dict(roles or {}),
        protocols={} if scans is None else {role: _protocol(scans, role) for role in extraction},
        software={"pulmonode": VERSION, "scikit-learn": sklearn.__version__},
        probe=probe,
        estimator_sha256=hashlib.sha256(stored).hexdigest(),
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ESTIMATOR_FILE).write_bytes(stored)
    (folder / CARD_FILE).write_text(card.model_dump_json(indent=1) + "\n", "utf-8")
    return load_bundle(folder)


def load_bundle(folder: Path) -> Bundle:
    """Raises SettingsError unless the model scores as it did when it was saved."""
    folder = folder_of(Path(folder))
    card = _read_card(folder / CARD_FILE)
    stored = _read(folder / ESTIMATOR_FILE)
    if hashlib.sha256(stored).hexdigest() != card.estimator_sha256:
        raise SettingsError(f"{folder / ESTIMATOR_FILE} is damaged, or belongs to another {CARD_FILE}.")
    try:
        with zipfile.ZipFile(BytesIO(stored)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to over the limit of {MAX_BYTES:,} bytes")
        if foreign := set(_skops().get_untrusted_types(data=stored)) - set(_TRUSTED):
            raise ValueError(f"it holds types that a model may not use: {', '.join(sorted(foreign))}")
        with warnings.catch_warnings():
            # The probe tells whether another version of scikit-learn matters.
            warnings.simplefilter("ignore", sklearn.exceptions.InconsistentVersionWarning)
            bundle = Bundle(card, _skops().loads(stored, trusted=_TRUSTED))
        now = bundle.probabilities(pd.DataFrame(card.probe.rows, columns=bundle.columns))
        if not np.allclose(now, card.probe.probabilities, rtol=0, atol=1e-6):
            raise ValueError("it no longer gives the probabilities that it gave when it was saved")
    except Exception as error:  # noqa: BLE001 (skops and scikit-learn raise many kinds on a foreign file)
        saved = card.software.get("scikit-learn")
        hint = "" if saved == sklearn.__version__ else f" It was saved with scikit-learn {saved}."
        raise SettingsError(f"{folder / ESTIMATOR_FILE} is refused: {error}.{hint}") from None
    return bundle


def folder_of(model: Path) -> Path:
    """A model may also be named by one of its two files."""
    return model.parent if model.name in (CARD_FILE, ESTIMATOR_FILE) else model


def _skops() -> ModuleType:
    """As it loads, skops imports every package in scikit-learn that it can. One would load all of torch."""
    sys.modules.setdefault(_TORCH_ADAPTER, None)  # type: ignore[arg-type]
    try:
        import skops.io
    finally:
        if sys.modules.get(_TORCH_ADAPTER, False) is None:
            del sys.modules[_TORCH_ADAPTER]
    return skops.io


def _predict(estimators: list[BaseEstimator], branch: Branch | None, table: pd.DataFrame) -> NDArray:
    choice = (table[branch.column] > branch.at).to_numpy() if branch else np.zeros(len(table))
    found = np.empty(len(table))
    for number, estimator in enumerate(estimators):
        if len(rows := table[choice == number]):
            named = hasattr(estimator, "feature_names_in_")
            found[choice == number] = estimator.predict_proba(rows if named else rows.to_numpy(float))[:, 1]
    return found


def _protocol(scans: pd.DataFrame, role: str) -> Protocol:
    columns = [with_role(column, role) for column in ("slice_thickness_mm", "kernel", "contrast")]
    thickness, kernels, contrast = (values for _, values in scans.reindex(columns=columns).items())
    thickness = pd.to_numeric(thickness, errors="coerce").dropna()
    return Protocol(
        slice_thickness_mm=(thickness.min(), thickness.max()) if len(thickness) else None,
        kernels=tuple(sorted(set(kernels.dropna().astype(str)) - {""})),
        contrast=tuple(sorted({None if pd.isna(each) else bool(each) for each in contrast}, key=str)),
    )


def _levels(name: str, covariates: set[str]) -> tuple[str, ...]:
    column = split_indicator(name)[0]
    return tuple(sorted(level for of, level in map(split_indicator, covariates) if of == column and level))


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SettingsError(f"{path} is over the limit of {MAX_BYTES:,} bytes.")
        return path.read_bytes()
    except OSError as error:
        raise SettingsError(
            f"{path} cannot be read: {error.strerror}. Give the folder from `pulmonode train prognosis`."
        ) from None


def _read_card(path: Path) -> Card:
    try:
        content = json.loads(_read(path))
        is_newer = content["format"] > FORMAT
    except (ValueError, KeyError, TypeError, RecursionError):
        raise SettingsError(f"{path} is not the description of a Pulmonode model.") from None
    if is_newer:
        raise SettingsError(f"{path} comes from a later release of Pulmonode. Upgrade this one.")
    return validate(Card, content, source=path)
