"""How long the node keeps what it has stored."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from pulmonode.config.values import Positive, Values


class RetentionSettings(Values):
    """Periods in days from a job's end. Work that is pending or held never expires."""

    images_days: Positive = 7
    """The received images. `jobs retry` needs them, and so do slices that come late."""
    results_days: Positive = 30
    """The DICOM objects that were made. `jobs resend` needs them."""
    history_days: Positive | None = None
    """The jobs and their measurements, which the export and the change over time read. At least 1, and no
    less than the other two. Left out, they are kept for ever."""
    audit_days: Annotated[Positive, Field(ge=1)] = 2192
    """The entries of the [audit trail](audit.md), from when each was made. The default is six years."""

    @model_validator(mode="after")
    def _check_history(self) -> Self:
        # Only a job's record keeps a study that the PACS sends back to us from being answered again.
        least = max(1, self.images_days, self.results_days)
        if self.history_days and self.history_days < least:
            raise ValueError(
                f"history_days must be at least {least:g}: a day, and no less than images_days "
                f"({self.images_days:g}) and results_days ({self.results_days:g})"
            )
        return self
