"""Move each slide's point to its crown: its highest part, which is where the slope failed."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import shapely

from ecogeo_dask.maps.cube import Cube
from ecogeo_dask.raster.grid import Grid

if TYPE_CHECKING:
    from ecogeo_dask.sources.labels.inventory import Inventory

_BATCH = 4_000_000  # pixels in the boxes of the slides that are searched together
_MOST_PIXELS = 250_000  # of one slide's box; a larger one is searched at every few pixels
_INSET = 0.01  # of a pixel, so that a point on an outline falls in a pixel that the slide covers


def at_crowns(inventory: "Inventory", elevation: Cube) -> "Inventory":
    """The inventory with each polygon and line at its highest pixel. `elevation` has one layer, on pixels.

    A slide stays where it is if the ground there is as high as any, or has no elevation.
    """
    grid, points = elevation.support.grid, np.column_stack([inventory.x, inventory.y])
    extended = shapely.get_dimensions(inventory.positives) > 0
    shapes, slides = inventory.positives[extended], np.flatnonzero(inventory.label)[extended]
    if not len(shapes):
        return inventory
    sizes = np.minimum(shapely.area(shapely.envelope(shapes)) / grid.pixel_area, _MOST_PIXELS)
    for batch in np.split(np.arange(len(shapes)), np.flatnonzero(np.diff(np.cumsum(sizes) // _BATCH)) + 1):
        points[slides[batch]] = _highest(shapes[batch], points[slides[batch]], elevation)
    return replace(inventory, x=points[:, 0], y=points[:, 1])


def _highest(shapes: np.ndarray, inner: np.ndarray, elevation: Cube) -> np.ndarray:
    grid = elevation.support.grid
    parts = [(inner, np.arange(len(shapes))), _centres_inside(shapes, grid), _along_narrow(shapes, grid)]
    points, owners = (np.concatenate(each) for each in zip(*parts, strict=True))
    rows, columns = grid.locate(*points.T)
    heights, held = np.full(len(points), np.nan), grid.holds(rows, columns)
    [heights[held]] = elevation.gather((rows * grid.width + columns)[held]).values()
    order = np.lexsort((-heights, owners))  # NaN comes last, and equal heights keep their order
    best = order[np.searchsorted(owners[order], np.arange(len(shapes)))]
    return np.where(np.isnan(heights[: len(shapes), None]), inner, points[best])


def possible_crowns(inventory: "Inventory", grid: Grid) -> np.ndarray:
    """The flat indices of the pixels in the slides' boxes, or none if they are more than one batch."""
    shapes = inventory.positives[shapely.get_dimensions(inventory.positives) > 0]
    if shapely.area(shapely.envelope(shapes)).sum() > _BATCH * grid.pixel_area:
        return np.empty(0, np.int64)
    rows, columns, _ = _in_boxes(shapes, grid)
    return (rows * grid.width + columns)[grid.holds(rows, columns)]


def _in_boxes(shapes: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows and columns of the pixels in the shapes' boxes, and the index of the shape that each belongs to."""
    west, south, east, north = shapely.bounds(shapes).T
    (top, left), (bottom, right) = grid.locate(west, north), grid.locate(east, south)
    steps = np.ceil(np.sqrt((bottom - top + 1.0) * (right - left + 1) / _MOST_PIXELS)).astype(np.int64)
    down, across = (bottom - top) // steps + 1, (right - left) // steps + 1
    counts = down * across
    owners = np.arange(len(shapes)).repeat(counts)
    rows, columns = np.divmod(np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners], across[owners])
    return top[owners] + rows * steps[owners], left[owners] + columns * steps[owners], owners


def _centres_inside(shapes: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The centres of the pixels in polygons, and the index of the polygon that holds each."""
    polygons = np.flatnonzero(shapely.get_dimensions(shapes) == 2)
    rows, columns, owners = _in_boxes(shapes[polygons], grid)
    (x, y), owners = grid.centres(rows, columns), polygons[owners]
    shapely.prepare(shapes)
    inside = shapely.contains_xy(shapes[owners], x, y)
    shapely.destroy_prepared(shapes)
    return np.column_stack([x, y])[inside], owners[inside]


def _along_narrow(shapes: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Points along lines, and around polygons too narrow to be sure of holding centres, with each one's owner."""
    narrow = np.flatnonzero(2 * shapely.area(shapes) < shapely.length(shapes) * grid.dx)
    outlines = shapes[narrow]
    areal = shapely.get_dimensions(outlines) == 2
    outlines[areal] = shapely.buffer(outlines[areal], -_INSET * grid.dx, join_style="mitre")
    steps = np.maximum(grid.dx / 2, shapely.length(outlines) / _MOST_PIXELS)
    points, owners = shapely.get_coordinates(shapely.segmentize(outlines, steps), return_index=True)
    return points, narrow[owners]
