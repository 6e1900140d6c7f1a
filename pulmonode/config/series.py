"""When a series counts as having arrived."""

from pulmonode.config.values import Positive, Values


class SeriesSettings(Values):
    quiet_seconds: Positive = 20
    """How long a study must be quiet before its series are taken."""
    patience_seconds: Positive | None = None
    """The same, for a series that looks unfinished. Left out, it is ten times `quiet_seconds`."""

    @property
    def longest_wait_seconds(self) -> float:
        return max(self.quiet_seconds, self.patience_seconds or 10 * self.quiet_seconds)
