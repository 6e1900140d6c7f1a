"""The kinds of failure that are not bugs.

These messages are shown to users and written to logs, so none holds a patient's name, ID or date.
"""


class SettingsError(Exception):
    """A setting, profile or call is wrong. The message names the key and the fix."""


class UnfitInput(Exception):
    """The input cannot give a right answer, and trying again will not help. The message is the cause."""


class NothingToAnalyse(UnfitInput):
    """The input is sound but is not a chest CT volume: a head, a localizer, one of our own results."""


class IncompleteSeries(UnfitInput):
    """Slices are missing where the lungs are, or may be. They may still arrive."""


class TryLater(Exception):
    """Something outside is not ready, such as a destination that is down."""
