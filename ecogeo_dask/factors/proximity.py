"""Distance to features, and their density. Features beyond the tile and the region count."""

from typing import Any

import numpy as np
import shapely

from ecogeo_dask.factors.discs import disc_sums
from ecogeo_dask.factors.nearest_segment import distances
from ecogeo_dask.factors.segments import SegmentTree
from ecogeo_dask.raster.grid import Grid, Window
from ecogeo_dask.raster.layer import Layer
from ecogeo_dask.sources.geometry import check_near, geometry_array, inner_points, polygon_rings, single_parts
from ecogeo_dask.sources.scanline import Outlines
from ecogeo_dask.study.errors import StudyError, note
from ecogeo_dask.study.scales import Legend

_LONGEST_RUN = 10  # pixels; tuned for speed alone


class Distance(Layer):
    """Metres from each pixel centre to the nearest point, line or polygon; 0 inside a polygon."""

    def __init__(self, geometries: Any, grid: Grid) -> None:
        self.grid, self.legend = grid, Legend(units="m")
        parts = _parts(geometries, grid)
        polygons = parts[shapely.get_dimensions(parts) == 2]
        self.tree = _tree(parts, grid)
        self.outlines = Outlines(polygons, grid) if len(polygons) else None
        self.zeros = np.zeros(len(polygons), np.float32)

    def read(self, window: Window) -> np.ndarray:
        out = np.empty(window.shape, np.float32)
        if window.size:
            distances(self.tree, *self.grid.axes(window), out)
        return self.outlines.burn(self.zeros, window, out) if self.outlines else out


class Density(Layer):
    """Kilometres of line, or the number of points and polygons, per km² of the disc around each pixel centre."""

    def __init__(self, geometries: Any, grid: Grid, radius: float) -> None:
        if not 0 < radius < np.inf:
            raise StudyError(f"`radius` is {radius}. Give a positive number of metres.")
        parts = _parts(geometries, grid)
        lines = shapely.get_dimensions(parts) == 1
        self.grid, self.radius, self.of_lines = grid, float(radius), bool(lines.any())
        self.legend = Legend(units="km/km²" if self.of_lines else "1/km²")
        if self.of_lines and not lines.all():
            note(f"Density measures the lines of a mixed layer; {np.sum(~lines):,} points and polygons were left out.")
        if radius < min(grid.dx, grid.dy) / 2:
            note(f"A `radius` of {radius:g} m is under half a pixel, so density misses features between the centres.")
        if self.of_lines:
            self.tree = _tree(parts[lines], grid)
        else:
            self.tree = SegmentTree(inner_points(parts), np.ones(len(parts), int), 0)
        if not len(self.tree.near(grid.bounds(), radius)):
            raise StudyError(
                f"no feature lies within {radius:g} m of the region, so the density is 0 everywhere. "
                "Check that it is the right file and CRS, or raise `radius`."
            )

    def read(self, window: Window) -> np.ndarray:
        per_km2 = (1e3 if self.of_lines else 1e6) / (np.pi * self.radius**2)
        return disc_sums(self.tree, self.of_lines, self.grid, window, self.radius, per_km2)


def _tree(parts: np.ndarray, grid: Grid) -> SegmentTree:
    vertices, sizes, _ = polygon_rings(parts)  # a point or a line counts as one ring
    return SegmentTree(vertices, sizes, _LONGEST_RUN * grid.dx)


def _parts(geometries: Any, grid: Grid) -> np.ndarray:
    parts, _ = single_parts(geometry_array(geometries))
    if not len(parts):
        raise StudyError("there are no features to measure. Give points, lines or polygons.")
    # Column by column, the boxes are reduced several times as fast.
    check_near(np.asfortranarray(shapely.bounds(parts)), grid.bounds())
    return parts
