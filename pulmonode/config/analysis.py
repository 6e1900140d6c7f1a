"""The limits of one analysis."""

from pydantic import Field

from pulmonode.config.values import Positive, Values


class AnalysisSettings(Values):
    time_limit_seconds: Positive = 900
    memory_limit_gb: Positive = 8
    tries: int = Field(default=3, ge=1)
    """How often a series may crash the analysis, or pass a limit, before its job fails."""
