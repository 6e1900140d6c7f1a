"""The limits of one analysis."""

from pydantic import Field

from pulmonode.config.values import Positive, Values


class AnalysisSettings(Values):
    time_limit_seconds: Positive = 900
    """How long one series may take, from reading its images to writing its results."""
    memory_limit_gb: Positive = 8
    """How much memory the analysis process may hold for one series."""
    tries: int = Field(default=3, ge=1)
    """How often a series may crash the analysis, or pass a limit, before its job fails."""
    kills: int = Field(default=10, ge=1)
    """How often one job's analysis may be killed from outside, alone or with the node, before the job fails.
    It ends a series that always brings the machine down."""
    only_workers: bool = False
    """Leave all analysis to [workers](scale.md). Otherwise `serve` analyses too."""
    lease_seconds: float = Field(default=30, ge=1, le=3600)
    """How long a worker may be silent before its job is given to another."""
