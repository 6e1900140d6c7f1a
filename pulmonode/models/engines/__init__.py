"""Segmentation engines behind one interface."""

from pulmonode.config import engines as config
from pulmonode.models.engines.base import Engine, Part
from pulmonode.models.engines.kmeans import KMeans
from pulmonode.models.engines.lungmask import Lungmask
from pulmonode.models.engines.own import Own
from pulmonode.models.engines.totalsegmentator import TotalSegmentator


def load_engine(settings: config.EngineSettings, part: Part, device: str) -> Engine:
    """The engine for one part. It is cheap to call again: weights stay in memory."""
    match settings:
        case config.OwnEngine():
            return Own(settings, part, device)
        case config.KMeansEngine():
            return KMeans(settings)
        case config.LungmaskLungs() | config.LungmaskLobes():
            return Lungmask(settings, device)
        case config.TotalSegmentatorEngine():
            return TotalSegmentator(settings, device)
