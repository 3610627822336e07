"""The step of the stage `factors` that draws slope units, if they are the study's support."""

import math
from dataclasses import dataclass

import numpy as np

from ecogeo_dask.factors.terrain_units.delineation import delineate, finished_units
from ecogeo_dask.raster.layer import Pixelwise
from ecogeo_dask.raster.store.entries import Mask
from ecogeo_dask.raster.store.records import entry_name
from ecogeo_dask.raster.store.stored_layer import StoredLayer
from ecogeo_dask.report.summary import Summary
from ecogeo_dask.study.errors import blaming
from ecogeo_dask.study.scales import Legend
from ecogeo_dask.support.drawn_units import DrawnUnits, middles_of
from ecogeo_dask.support.pixels import Pixels
from ecogeo_dask.workflow.factor_layers import Builder, routing_entry
from ecogeo_dask.workflow.state import RunState


@dataclass(frozen=True)
class UnitRaster:
    """The number of each pixel's slope unit, by which results find the unit at a place."""

    numbers: StoredLayer | None = None

    def summary(self) -> Summary:
        return {"layers": {"support": {"unit": self.numbers.entry}}} if self.numbers else {}


def draw_slope_units(job: RunState) -> UnitRaster:
    """Draw the units, and make them the run's support in place of the squares that stood in for them."""
    if not (settings := job.study.grid.slope_units):
        return UnitRaster()
    key, builder, pixels = job.support_key, Builder(job), Pixels(job.site.grid, job.site.boundary)
    with blaming("grid.units"):
        folder = job.store.work(entry_name("delineation", key))
        job.store.work(routing_entry(job, settings.of))  # marks it as used, so that `clean` keeps it
        units = finished_units(job.site.grid, folder) or delineate(
            builder.parent(settings.of), builder.routed(settings.of), folder, settings.area, pixels.region
        )
    as_numbers = {"unit": Pixelwise(np.asarray, units, legend=Legend())}  # as classes they would be too many
    mask = Mask(pixels.region, pixels.touches)
    numbers = job.store.layers({"unit": key}, lambda _: as_numbers, mask, job.tile, "Storing units")["unit"]
    stored = job.store.files(
        entry_name("middles", key),
        lambda: {"pixels": middles_of(pixels, numbers, units.table.windows).astype("<i4").tobytes()},
    )
    middles = np.frombuffer(stored["pixels"], "<i4").reshape(-1, 2)
    table, spacing = units.table, math.sqrt(settings.area)
    job.use(DrawnUnits(pixels, numbers, table.counts, middles, table.windows, units.polygons, spacing))
    return UnitRaster(numbers)
