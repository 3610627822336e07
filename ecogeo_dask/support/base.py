"""The interface of a support, which is what is modelled and mapped: pixels, cells or units, as layers on a grid."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

import numpy as np
import shapely
from scipy import sparse

from ecogeo_dask.raster.grid import Grid, Window
from ecogeo_dask.raster.layer import Layer
from ecogeo_dask.support.neighbours import cell_neighbours, unit_neighbours


class Support(ABC):
    name: str  # "pixels", "cells" or "units", for messages and records
    setting: str  # the key of [grid] that chooses it
    aggregates = True  # False if its places are the pixels, which need no layers and no table of their own
    is_raster = True  # False if its layers are lists of places of any size, which `paint` turns into maps
    geometry_type = "Polygon"  # of `geometries`
    rows_at_a_time = 250_000  # the most places whose outlines are to be made at once
    held_vertices = 0  # of the outlines that it keeps in memory
    grid: Grid  # of its layers
    spacing: float  # metres across a pixel, a cell or a typical unit
    weights: Layer  # the area inside the boundary, NaN outside; float64 sums of them are exact in any order
    unit_area: float  # the m2 of a weight of 1

    def count(self, area_m2: float) -> float:
        """About how many places a region of this area has."""
        return area_m2 / self.spacing**2

    def files(self) -> dict[str, Callable[[], dict[str, bytes]]]:
        """Makers of the files, by entry, that let an output folder name and find the places without the study."""
        return {}

    def outline_vertices(self, area_m2: float) -> float:
        """About how many vertices the table of its places has, in a region of this area."""
        return self.held_vertices

    @abstractmethod
    def touches(self, window: Window) -> bool:
        """False only if a window of `grid` lies wholly outside the boundary."""

    @abstractmethod
    def tile(self, pixel_tile: int) -> int:
        """The tile size on `grid` that makes a good task, when pixels are stored in tiles of `pixel_tile`."""

    @abstractmethod
    def aggregate(self, layers: Mapping[str, Layer], tile: int) -> dict[str, Layer]:
        """Pixel layers, stored in tiles of `tile`, as layers on `grid`.

        Each pixel with a value counts by the area it shares: in a mean, a majority or a circular mean.
        """

    @abstractmethod
    def locate(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The row and column on `grid` of each point; -1 for both where nothing with a weight is there."""

    @abstractmethod
    def centres(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The x and y of a point in each."""

    @abstractmethod
    def geometries(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The whole outline of each, as shapely polygons."""

    def near(self, shapes: shapely.STRtree, metres: float, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The positions among these places of those that reach within a distance of any of the shapes."""
        return np.unique(shapes.query(self.geometries(rows, columns), "dwithin", distance=metres)[0])

    def neighbours(self, rows: np.ndarray, columns: np.ndarray) -> sparse.csr_array:
        """Which of these places touch, as a symmetric matrix of booleans."""
        return cell_neighbours(rows, columns) if self.is_raster else unit_neighbours(self.geometries(rows, columns))

    @abstractmethod
    def ids(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """What each is called in tables."""

    @abstractmethod
    def paint(self, layer: Layer) -> Layer:
        """A layer on `grid` as a georeferenced raster."""

    @abstractmethod
    def areas_by(self, zones: Layer, count: int, polygons: np.ndarray, tile: int) -> np.ndarray:
        """The m2 of the zones 1 to `count` (columns) inside the boundary and each polygon (rows)."""
