"""Finished slope units: the layer of their numbers, what is known of each, and their outlines."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np
import shapely
from affine import Affine

from ecogeo_dask.compute.tasks import run_tasks
from ecogeo_dask.factors.hydrology.layers import Tiled
from ecogeo_dask.factors.hydrology.seams import whole_tiles
from ecogeo_dask.raster.grid import Window
from ecogeo_dask.raster.outlines import all_outlines
from ecogeo_dask.raster.store.array_files import load, name_of
from ecogeo_dask.sources.warp.warping import enclosing
from ecogeo_dask.study.scales import Legend


class UnitTable(NamedTuple):
    """A row for each unit: unit 1 is row 0."""

    counts: np.ndarray  # of pixels
    points: np.ndarray  # the row and column of a pixel of the unit: the westernmost of its northernmost
    windows: np.ndarray  # top, left, bottom and right of the smallest window that holds it


class UnitNumbers(Tiled):
    """The number of each pixel's unit, from 1."""

    legend = Legend("categorical")

    @cached_property
    def table(self) -> UnitTable:
        """It is read on first use, and left behind when the layer is sent to a worker."""
        return UnitTable(**load(self.folder, "units"))

    def _compute(self, tile: Window, given: np.ndarray) -> np.ndarray:
        name = name_of(tile)
        return load(self.folder / "numbers", name)["numbers"].take(load(self.folder / "pieces", name)["pieces"])

    def polygons(self, numbers: np.ndarray) -> np.ndarray:
        """The outline of each of these units, as one shapely polygon in the grid's coordinates.

        A task holds one tile, and the caller only this batch. Consecutive numbers share tiles, and so are quickest.
        """
        wanted, places = np.unique(np.asarray(numbers, np.int64), return_inverse=True)
        if wanted.size and not 1 <= wanted[0] <= wanted[-1] <= len(self.table.counts):
            raise IndexError(f"The units are numbered from 1 to {len(self.table.counts)}.")
        by_tile, parts = defaultdict(list), defaultdict(list)
        for number, window in zip(wanted.tolist(), self.table.windows[wanted - 1].tolist(), strict=True):
            for tile in whole_tiles(Window(*window), self.extent, self.tile):
                by_tile[tile].append((number, *window))
        for found, packed in run_tasks(_outlines, [(tile, np.array(held)) for tile, held in by_tile.items()], self):
            for number, part in zip(found, shapely.from_wkb(packed), strict=True):
                parts[number].append(part)
        shapes = np.array([parts[n][0] if len(parts[n]) == 1 else shapely.union_all(parts[n]) for n in wanted], object)
        # Without the vertices that the tiles' edges left, an outline is the same at any tile size.
        shapes = shapely.normalize(shapely.simplify(shapely.normalize(shapes), 0, preserve_topology=False))
        return shapely.transform(shapes, lambda xy: np.column_stack(self.grid.centres(xy[:, 1], xy[:, 0])))[places]


def _outlines(item: tuple[Window, np.ndarray], units: UnitNumbers) -> tuple[list[int], np.ndarray]:
    """The parts of some units in one tile. They are in the columns and rows of pixel centres, so they meet exactly."""
    tile, held = item
    window = tile.overlap(enclosing(held[:, 1:]))
    numbers = np.nan_to_num(units.read(window)).astype(np.int32)
    corner = Affine.translation(window.left - 0.5, window.top - 0.5)
    parts, found = all_outlines(numbers, np.isin(numbers, held[:, 0]), corner)
    return found.tolist(), shapely.to_wkb(parts)
