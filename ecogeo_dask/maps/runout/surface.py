"""The ground and the filled surface of a tile, from what hydrology's filling has worked out."""

import numpy as np

from ecogeo_dask.factors.hydrology import depressions
from ecogeo_dask.factors.hydrology.frames import frame_of
from ecogeo_dask.factors.hydrology.layers import Tiled
from ecogeo_dask.maps.runout.spreading import TileSurface
from ecogeo_dask.raster.grid import Window
from ecogeo_dask.raster.store.array_files import Record, load, name_of


def surface_of_tile(filling: Tiled, tile: Window) -> tuple[TileSurface, np.ndarray] | None:
    """A tile's surface, with its frame left to set, and which pixels have a height. None if it is outside the DEM."""
    levels = load(filling.folder / "rows", str(tile.top), only=[name_of(tile)])
    return _surface(load(filling.folder / "basins", name_of(tile)), levels[name_of(tile)]) if levels else None


def surface_of_array(heights: np.ndarray) -> tuple[TileSurface, np.ndarray]:
    """The surface of a small DEM that debris leaves at its edge, and which pixels have a height."""
    basins, rim = depressions.survey(heights)
    gates = rim["gates"].astype(np.uint32)
    to_outside = gates, np.zeros_like(gates), rim["heights"]
    between = rim["first"], rim["second"], rim["height"]
    saddles = depressions.Saddles(*map(np.concatenate, zip(to_outside, between, strict=True)))
    levels, _, _ = depressions.flood(saddles, int(gates.max()) + 1, np.zeros(1, int))
    surface, known = _surface(basins, levels)
    for part in surface:
        part.ravel()[frame_of(heights.shape).outer] = np.nan
    return surface, known


def _surface(basins: Record, levels: np.ndarray) -> tuple[TileSurface, np.ndarray]:
    ground = basins["heights"].copy()
    filled, _ = depressions.raised(basins, levels)
    known = np.isfinite(ground)
    np.copyto(ground, filled, where=~known)
    return TileSurface(ground, filled), known
