"""Our own networks as engines, with the shipped weights or a site's."""

from pulmonode.config.engines import OwnEngine
from pulmonode.models.engines.base import Part
from pulmonode.models.lobes import segment_lobes
from pulmonode.models.lungs import segment_lungs
from pulmonode.models.network import LOBES, LUNGS, OPACITIES, load_network
from pulmonode.models.opacities import segment_opacities
from pulmonode.volume import Labels, Volume

DESIGNS = {"lungs": LUNGS, "opacities": OPACITIES, "lobes": LOBES}


class Own:
    def __init__(self, settings: OwnEngine, part: Part, device: str) -> None:
        self._network = load_network(DESIGNS[part], settings.weights, device)
        self.name = "pulmonode with the site's weights" if settings.weights else "pulmonode"
        self.sha256 = self._network.sha256

    def segment(self, volume: Volume, lungs: Labels | None) -> Labels:
        if lungs is None:
            return segment_lungs(self._network, volume)
        if self._network.design == OPACITIES:
            return segment_opacities(self._network, volume, lungs)
        return segment_lobes(self._network, lungs, volume.spacing_mm, volume)
