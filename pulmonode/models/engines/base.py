"""What a segmentation engine is."""

from typing import Literal, Protocol

from pulmonode.volume import Labels, Volume

Part = Literal["lungs", "opacities", "lobes"]


class Engine(Protocol):
    """Built from its settings; one that cannot run raises SettingsError then, and nothing replaces it."""

    name: str
    """What a result names as its engine."""
    sha256: str
    """Of the weights."""

    def segment(self, volume: Volume, lungs: Labels | None) -> Labels:
        """The part that it was built for.

        `lungs` is None when the lungs are what is asked for. Labels are those of `Lung` and `Lobe`, and 1
        for an opacity. The caller trims opacities and lobes to the lungs, and fills gaps in the lobes.
        """
        ...
