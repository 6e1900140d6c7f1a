"""Settings of the trained models, and of the site's table of clinical values."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from pulmonode.config.paths import Location
from pulmonode.config.schema import Section

RANGE_MARGIN = 0.1


class ModelSettings(Section):
    folder: Location
    """What `pulmonode train prognosis` wrote. A path alone is short for this."""
    range_margin: float = Field(default=RANGE_MARGIN, ge=0, le=1)
    """How far beyond its training range an input may lie, as a share of that range."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: object) -> object:
        return {"folder": value} if isinstance(value, str) else value


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


Models = Annotated[tuple[ModelSettings, ...], BeforeValidator(_as_list)]


class ClinicalSettings(Section):
    table: Location
    """[The table](scores.md#the-clinical-table). `clinical: FILE` is short for this."""
    within_hours: float = Field(default=48, ge=0, le=1e6)
    """How long before or after the scan a value may have been taken."""
    columns: dict[str, str] = Field(default_factory=dict)
    """Headers that are not found by themselves, as in `{patient: Nr, crp: PCR}`."""
    units: dict[str, str] = Field(default_factory=dict)
    """Units that the table does not state, as in `{crp: mg/L}`."""
    date_order: Literal["day-first", "month-first"] | None = None
    """`day-first` or `month-first`, for dates such as 03/04/2024."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: object) -> object:
        return {"table": value} if isinstance(value, str) else value


class Scoring(Section):
    """What the node's settings add to every profile."""

    models: Models = ()
    clinical: ClinicalSettings | None = None
