"""Slope units as the support. They are a raster of numbers, and become polygons only when outlines are asked for.

As with the user's units, their layers have one column, and a row for each unit.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import shapely
from scipy import sparse

from ecogeo_dask.compute.tasks import run_tasks
from ecogeo_dask.raster.grid import Grid, Window
from ecogeo_dask.raster.layer import ArrayLayer, Layer, Pixelwise
from ecogeo_dask.support.fishnet import Fishnet
from ecogeo_dask.support.neighbours import symmetric, touching_units
from ecogeo_dask.support.pixels import Pixels
from ecogeo_dask.support.units import UnitList
from ecogeo_dask.support.zonal.coverage import WHOLE, Runs
from ecogeo_dask.support.zonal.polygons import PatchSummary, add_up
from ecogeo_dask.support.zonal.rings import PATCH


class UnitsToCome(Fishnet):
    """Squares of the same area stand in for slope units until those are drawn, so that a study can be checked."""

    name = setting = "units"

    def __init__(self, grid: Grid, boundary: shapely.Geometry | None, area: float) -> None:
        super().__init__(grid, boundary, math.sqrt(area))


@dataclass(eq=False)
class DrawnUnits(UnitList):
    pixels: Pixels
    numbers: Layer  # of each pixel's unit, from 1
    counts: np.ndarray  # the pixels of each unit
    middles: np.ndarray  # the row and column of a pixel in each
    windows: np.ndarray  # the top, left, bottom and right of the pixels of each
    outlines: Callable[[np.ndarray], np.ndarray]  # gives the polygons of units by their numbers
    spacing: float

    rows_at_a_time = 20_000

    def __post_init__(self) -> None:
        self.grid, self.unit_area = Grid("", 0, 0, 1, 1, len(self.counts), 1), self.pixels.unit_area
        self.weights = ArrayLayer(self.counts.astype(np.float32)[:, None], self.grid)
        self.names = np.arange(1, len(self.counts) + 1)

    def outline_vertices(self, area_m2: float) -> float:
        return 4 * float(np.sqrt(self.counts).sum())

    def summaries(self, layers: list[Layer], tile: int) -> Iterable[list[PatchSummary]]:
        return run_tasks(_summarise, patches_of(self.pixels), self.numbers, layers, label="Units", ahead=4)

    def locate(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        numbers = self.pixels.values_at(self.numbers, *self.pixels.grid.locate(np.asarray(x), np.asarray(y)))
        rows = np.nan_to_num(numbers).astype(np.int64) - 1
        return rows, np.minimum(rows, 0)

    def centres(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.pixels.centres(*self.middles[rows].T)

    def geometries(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.outlines(rows + 1)

    def near(self, shapes: shapely.STRtree, metres: float, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Only those are outlined whose windows are near, with a pixel to spare for rounding."""
        boxes = shapely.box(*self.pixels.grid.bounds(Window(*self.windows[rows].T).pad(1)))
        maybe = np.unique(shapes.query(boxes, "dwithin", distance=metres)[0])
        return maybe[super().near(shapes, metres, rows[maybe], columns[maybe])]

    def neighbours(self, rows: np.ndarray, columns: np.ndarray) -> sparse.csr_array:
        """They are found in the raster, since a country's outlines would take gigabytes."""
        pairs = list(run_tasks(touching_units, patches_of(self.pixels), self.numbers, label="Neighbours"))
        return symmetric(pairs, len(self.counts))[rows][:, rows]

    def paint(self, layer: Layer) -> Layer:
        values = np.concatenate([[np.nan], layer.read(self.grid.window)[:, 0]], dtype=np.float32)
        return Pixelwise(partial(_looked_up, values), self.numbers, legend=layer.legend)

    def areas_by(self, zones: Layer, count: int, polygons: np.ndarray, tile: int) -> np.ndarray:
        return self.pixels.areas_by(self.paint(zones), count, polygons, PATCH)


def patches_of(pixels: Pixels) -> list[Window]:
    """The windows in which units are summed. They are fixed, so that sums are rounded alike at any tile size."""
    return list(filter(pixels.touches, pixels.grid.window.tiles(PATCH)))


def middles_of(pixels: Pixels, numbers: Layer, windows: np.ndarray) -> np.ndarray:
    """The row and column of each unit's pixel that is nearest to the middle of its window."""
    aims = (windows[:, :2] + windows[:, 2:] - 1) // 2
    best, gaps = np.zeros_like(aims), np.full(len(aims), np.inf)
    for owners, places, distances in run_tasks(_nearest_pixels, patches_of(pixels), numbers, aims):
        nearer = distances < gaps[owners]
        best[owners[nearer]], gaps[owners[nearer]] = places[nearer], distances[nearer]
    return best


def _looked_up(values: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return values.take(np.fmax(numbers, 0).astype(np.int32))


def _runs_of(numbers: np.ndarray) -> tuple[np.ndarray, Runs]:
    """The units in a window, counted from 0, and their runs of pixels along its rows."""
    owners = np.fmax(numbers, 0).astype(np.int32) - 1
    firsts = np.flatnonzero(np.diff(owners, prepend=np.int32(-2)))
    spans, owners = np.column_stack([firsts, np.append(firsts[1:], owners.size)]), owners.ravel()[firsts]
    order = np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]
    present, starts = np.unique(owners[order], return_index=True)
    return present, Runs(np.append(starts, len(order)), spans[order].astype(np.uint32), np.full(len(order), WHOLE))


def _nearest_pixels(window: Window, numbers: Layer, aims: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    owners, (starts, spans, _) = _runs_of(numbers.read(window))
    members = np.arange(len(owners)).repeat(np.diff(starts))
    rows, columns = np.divmod(spans.astype(np.int64) - [0, 1], window.shape[1])
    aim = aims[owners[members]]
    places = np.column_stack([rows[:, 0] + window.top, aim[:, 1].clip(*(columns + window.left).T)])
    distances = np.hypot(*(places - aim).T)
    nearest = np.lexsort((distances, members))[starts[:-1]]
    return owners, places[nearest], distances[nearest]


def _summarise(window: Window, numbers: Layer, layers: Sequence[Layer]) -> list[PatchSummary]:
    held = numbers.read(window)
    owners, runs = _runs_of(held)
    if not len(owners):
        return []
    # A unit is in one piece, so only one on the rim can go on in another window.
    on_rim = np.isin(owners + 1, np.concatenate([held[0], held[-1], held[:, 0], held[:, -1]]))
    summary = PatchSummary(window, owners, [], [])
    for layer in layers:
        summary.add(add_up(runs, layer.read(window), layer.legend.scale), layer.legend.scale, on_rim)
    return [summary]
