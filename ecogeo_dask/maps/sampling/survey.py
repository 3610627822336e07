"""The surveyed area: the ground on which no slide in the inventory means that there is none."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely

from ecogeo_dask.raster.grid import Grid
from ecogeo_dask.sources.vector.polygons import Region
from ecogeo_dask.study.errors import StudyError, blaming
from ecogeo_dask.support.boundary import common

if TYPE_CHECKING:
    from ecogeo_dask.sources.labels.inventory import Inventory
    from ecogeo_dask.support.base import Support

_BLOCK = 1024  # pixels
_SPACINGS = 2  # by which the hull is widened
_ROOM = 2  # pixels that the hull reaches beyond `buffer` at the least, so that there is room for negatives


@dataclass(frozen=True, eq=False)
class Survey:
    """The surveyed area on a support. A place is surveyed if its centre is.

    Surveyed places are numbered in the grid's order, so they can be drawn however small a part of the map they are.
    """

    support: "Support"
    region: shapely.Geometry
    outline: shapely.Geometry | None = None  # it may reach beyond the region; None is all of the region
    is_hull: bool = False  # True if it was taken from the labels, and not given

    @cached_property
    def polygon(self) -> shapely.Geometry | None:
        """The surveyed part of the region, or None for all of it."""
        if self.outline is None or self.outline.covers(self.region):
            return None
        return common(self.outline, self.region)

    @property
    def area_km2(self) -> float:
        return (self.region if self.polygon is None else self.polygon).area / 1e6

    @property
    def count(self) -> int:
        """How many places of the support's grid are surveyed. Some of them may lie outside the region."""
        starts, ends = self._runs
        return int((ends - starts).sum())

    def places(self, numbers: np.ndarray) -> np.ndarray:
        """The flat indices of the surveyed places with these numbers, which are below `count`."""
        starts, ends = self._runs
        reach = np.cumsum(ends - starts)
        runs = np.searchsorted(reach, numbers, "right")
        return ends[runs] - (reach[runs] - numbers)

    def holds(self, places: np.ndarray) -> np.ndarray:
        """Tell which of these flat indices are surveyed."""
        starts, ends = self._runs
        return np.searchsorted(starts, places, "right") > np.searchsorted(ends, places, "right")

    def covers(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Tell which of these points lie in the outline."""
        if self.outline is None:
            return np.ones(len(x), bool)
        shapely.prepare(self.outline)
        return shapely.intersects_xy(self.outline, x, y)

    @cached_property
    def _runs(self) -> tuple[np.ndarray, np.ndarray]:
        """The first flat index of each run of surveyed places, and the index after its last."""
        grid = self.support.grid
        if self.polygon is None:
            return np.array([0]), np.array([grid.window.size])
        if not self.support.is_raster:
            rows = np.arange(grid.height)
            starts = rows[self.covers(*self.support.centres(rows, np.zeros_like(rows)))]
            return starts, starts + 1
        layer, edges = Region(self.outline, grid), [np.empty(0, np.int64)]
        for block in filter(layer.touches, layer.extent.overlap(grid.window).tiles(_BLOCK)):
            if layer.outlines.may_cross(block):
                changes = np.diff(layer.read(block) > 0, prepend=False, append=False)
                rows, columns = np.divmod(np.flatnonzero(changes), changes.shape[1])  # much quicker than `nonzero`
            else:  # all of it is inside
                rows, columns = np.arange(block.shape[0]).repeat(2), np.tile([0, block.shape[1]], block.shape[0])
            edges.append((rows + block.top) * grid.width + columns + block.left)
        places, counts = np.unique(np.concatenate(edges), return_counts=True)
        starts, ends = places[counts == 1].reshape(-1, 2).T  # an edge that comes twice joins two runs
        return starts, ends


def survey_of(
    support: "Support", region: shapely.Geometry, inventory: "Inventory", surveyed: Any, pixels: Grid, buffer: float
) -> Survey:
    """The survey that `surveyed` describes: "all", polygons in any form, or None for the hull of the labels.

    Ground on which a label raster has no value is never surveyed.
    """
    from ecogeo_dask.sources.vector.features import read_polygons

    with blaming("labels.surveyed"):
        if surveyed is None:
            outline = widened_hull(support, inventory, pixels.dx, buffer)
        elif isinstance(surveyed, str) and surveyed == "all":
            outline = None
        else:
            outline = read_polygons(surveyed, pixels.crs).union_all()
        if inventory.covered is not None:
            outline = inventory.covered if outline is None else common(outline, inventory.covered)
        survey = Survey(support, region, outline, surveyed is None)
        if not survey.area_km2:
            raise StudyError("the surveyed area lies outside the region. Check its file and `crs`.")
    return survey


def widened_hull(support: "Support", inventory: "Inventory", pixel: float, buffer: float) -> shapely.Geometry | None:
    """The convex hull of the labels in the region, widened by twice their median distance to the nearest other.

    Labels in one pixel count as one, so that duplicates do not shrink that distance. With no label, it is None.
    """
    from scipy.spatial import KDTree

    rows, columns = support.locate(inventory.x, inventory.y)
    if not (inside := rows >= 0).any():
        return None
    labels = inventory.take(inside)
    points = np.unique(np.column_stack([labels.x, labels.y]), axis=0)
    apart = points[np.unique(points // pixel, axis=0, return_index=True)[1]]
    spacing = np.median(KDTree(apart).query(apart, [2])[0]) if len(apart) > 1 else 0
    corners = [points, shapely.get_coordinates(labels.positives)]
    if support.aggregates:  # a cell or unit that holds a label is surveyed, however far away its centre is
        corners.append(np.column_stack(support.centres(rows[inside], columns[inside])))
    # A line through all points has their hull, and is much quicker to make than so many separate points.
    hull = shapely.convex_hull(shapely.linestrings(np.concatenate([*corners, points[:1]])))
    return hull.buffer(max(_SPACINGS * spacing, buffer + _ROOM * pixel, support.spacing))
