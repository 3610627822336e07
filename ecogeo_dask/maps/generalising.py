"""Zones as polygons that a planner can use: patches under a least area join their largest neighbour."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from rasterio import features

from ecogeo_dask.raster.grid import Grid, Window
from ecogeo_dask.raster.layer import Layer
from ecogeo_dask.raster.outlines import outline_batches
from ecogeo_dask.study.errors import StudyError
from ecogeo_dask.study.limits import MAX_GENERALISED_PIXELS

_BLOCK = 1024


class GeneralisedZones(NamedTuple):
    codes: np.ndarray  # bytes, with 0 where there is no zone
    grid: Grid
    raised_km2: float  # the area that went to a zone of higher scores
    lowered_km2: float

    def polygons(self, code: int) -> Iterator[np.ndarray]:
        """The patches of one zone, a batch at a time."""
        return (shapes for shapes, _ in outline_batches(self.codes, self.codes == code, self.grid.transform))


def generalise(zones: Layer, window: Window, min_area: float) -> GeneralisedZones:
    """Merge the patches under `min_area` m2 in a window of the zones. One that touches no other zone stays."""
    if window.size > MAX_GENERALISED_PIXELS:
        raise StudyError(
            f"The map has {window.size:,} pixels, and polygons are made of up to {MAX_GENERALISED_PIXELS:,}. "
            "Export one district at a time, with --within."
        )
    before, parts = np.empty(window.shape, np.uint8), [tile.within(window) for tile in window.tiles(_BLOCK)]
    for tile, part in zip(window.tiles(_BLOCK), parts, strict=True):
        before[part] = np.nan_to_num(zones.read(tile))
    least = min(math.ceil(min_area / zones.grid.pixel_area - 1e-9), before.size - 1)
    after = features.sieve(before, least, mask=before > 0) if least > 1 else before
    raised, lowered = (
        sum(np.count_nonzero(moved(after[part], before[part])) for part in parts) * zones.grid.pixel_area / 1e6
        for moved in (np.greater, np.less)
    )
    return GeneralisedZones(after, zones.grid.cut(window), raised, lowered)
