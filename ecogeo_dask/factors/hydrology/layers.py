"""The layers of a finished routing: the filled DEM, flow directions and catchment area.

Each computes a whole tile at a time from what the passes saved.
"""

from abc import abstractmethod

import numpy as np

from ecogeo_dask.factors.hydrology import accumulation, depressions
from ecogeo_dask.factors.hydrology.frames import INSIDE, frame_of
from ecogeo_dask.factors.hydrology.seams import whole_tiles
from ecogeo_dask.raster.folder import Folder
from ecogeo_dask.raster.grid import Grid, Window
from ecogeo_dask.raster.layer import LatestRead, Layer, blank, reframe
from ecogeo_dask.raster.store.array_files import load, name_of
from ecogeo_dask.study.scales import Legend

_ESRI_CODES = np.array([1, 4, 16, 64, 2, 8, 32, 128, 0, np.nan], np.float32)  # by direction


class Tiled(Layer):
    """A layer that is computed by tile. Each thread keeps its latest tile, since several factors read it in turn."""

    def __init__(self, grid: Grid, extent: Window, tile: int, folder: Folder) -> None:
        self.grid, self._extent, self.tile, self.folder = grid, extent, tile, folder
        self._latest = LatestRead()

    @property
    def extent(self) -> Window:
        return self._extent

    def read(self, window: Window) -> np.ndarray:
        tiles = whole_tiles(window, self.extent, self.tile)
        if len(tiles) == 1:
            return reframe(self._latest.of(tiles[0], self._values), tiles[0], window)
        values = blank(window)
        for tile in tiles:
            part = tile.overlap(window)
            values[part.within(window)] = self._latest.of(tile, self._values)[part.within(tile)]
        return values

    def _values(self, tile: Window) -> np.ndarray:
        given = load(self.folder / "rows", str(tile.top), only=[name_of(tile)])
        return self._compute(tile, *given.values()) if given else blank(tile)

    @abstractmethod
    def _compute(self, tile: Window, given: np.ndarray) -> np.ndarray:
        """Compute a tile that holds data, from the values that were saved for it."""


class FilledDem(Tiled):
    legend = Legend(units="m")

    def _compute(self, tile: Window, given: np.ndarray) -> np.ndarray:
        filled, voids = depressions.raised(load(self.folder / "basins", name_of(tile)), given)
        return _without_voids(filled[INSIDE], voids)


class Directions(Tiled):
    """Flow directions in Esri's codes: 1 east, 2 south-east, and so on to 128; 0 where water leaves the data."""

    legend = Legend("categorical")

    def _compute(self, tile: Window, given: np.ndarray) -> np.ndarray:
        record = load(self.folder / "directions", name_of(tile))
        return _without_voids(_ESRI_CODES[record["directions"][INSIDE]], record["voids"])


class Catchment(Tiled):
    """The area that drains through each pixel, its own included."""

    legend = Legend(units="m2")

    @property
    def directions(self) -> Directions:
        return Directions(self.grid, self.extent, self.tile, self.folder)

    def _compute(self, tile: Window, given: np.ndarray) -> np.ndarray:
        record = load(self.folder / "directions", name_of(tile))
        areas = accumulation.catchment(frame_of(tile.shape), record["directions"], given, self.grid.pixel_area)
        return _without_voids(areas, record["voids"])


def _without_voids(values: np.ndarray, voids: np.ndarray) -> np.ndarray:
    """Make a tile's voids missing again, since the flow through them is a guess. Their indices include the frame."""
    rows, columns = np.divmod(voids, values.shape[1] + 2)
    values[rows - 1, columns - 1] = np.nan
    return values
