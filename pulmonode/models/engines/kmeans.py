"""Opacities by the k-means method of Biondi et al.: each lung voxel goes to the nearest of five centroids."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveFloat, ValidationError
from scipy import ndimage

from pulmonode.analysis.grid import Grid, Resampler
from pulmonode.analysis.voxel_features import LungVoxels, describe_lungs
from pulmonode.config.engines import KMeansEngine
from pulmonode.config.schema import Section
from pulmonode.errors import SettingsError
from pulmonode.models.network import SHIPPED, file_sha256
from pulmonode.volume import Labels, Mask, Volume

Row = tuple[float, float, float, float]


class Centroids(Section):
    """The weights file. Columns follow `voxel_features.FEATURES`, and the first centroid is the opacity."""

    format: Literal[1]
    credit: str
    voxel_mm: float = Field(ge=0.5, le=5)
    vessel_threshold: float = Field(gt=0, le=1)
    mean: Row
    deviation: tuple[PositiveFloat, PositiveFloat, PositiveFloat, PositiveFloat]
    standardised: Annotated[tuple[Row, ...], Field(min_length=2)]
    vote_mm: float = Field(ge=0, le=10)
    vote_share: float = Field(gt=0, lt=1)

    def in_opacity_cluster(self, features: np.ndarray) -> Mask:
        points = (features - np.array(self.mean, np.float32)) / np.array(self.deviation, np.float32)
        distances = [
            np.einsum("ij,ij->i", offset, offset)
            for offset in (points - centroid for centroid in np.array(self.standardised, np.float32))
        ]
        return distances[0] < np.min(distances[1:], axis=0)


def find_opacities(voxels: LungVoxels, centroids: Centroids, scan: Grid) -> Labels:
    """On the scan's grid. Only tissue votes, so vessels and the lung's rim follow what is around them."""
    members = np.zeros(voxels.tissue.shape, np.float32)
    members[voxels.tissue] = centroids.in_opacity_cluster(voxels.features)
    lead = ndimage.gaussian_filter(
        members - np.float32(centroids.vote_share) * voxels.tissue,
        centroids.vote_mm / centroids.voxel_mm,
        truncate=3,
    )
    result = np.zeros(scan.shape, np.uint8)
    box = scan.box_under(voxels.grid)
    back = Resampler(voxels.grid, scan.crop(box))
    back.each_slice(lambda z: np.copyto(result[box][z], back.plane(lead, z) > 0))
    return result


def read_centroids(path: Path) -> Centroids:
    try:
        return Centroids.model_validate_json(path.read_bytes())
    except OSError as error:
        raise SettingsError(f"The centroids at {path} cannot be read: {error.strerror}") from None
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join([*map(str, first["loc"]), first["msg"]])
        raise SettingsError(f"{path} is not a file of k-means centroids that we can read ({cause})") from None


class KMeans:
    name = "kmeans"

    def __init__(self, settings: KMeansEngine) -> None:
        path = settings.weights or SHIPPED / "kmeans.json"
        vote = settings.model_dump(include={"vote_mm", "vote_share"}, exclude_none=True)
        self._centroids = read_centroids(path).model_copy(update=vote)
        self.sha256 = file_sha256(path)

    def segment(self, volume: Volume, lungs: Labels | None) -> Labels:
        assert lungs is not None
        centroids = self._centroids
        voxels = describe_lungs(
            volume, lungs, voxel_mm=centroids.voxel_mm, vessel_threshold=centroids.vessel_threshold
        )
        return find_opacities(voxels, centroids, Grid(lungs.shape, volume.spacing_mm))
