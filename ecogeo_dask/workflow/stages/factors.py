"""The stage `factors`: every factor on the pixels, then the support, and then the factors on the support."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ecogeo_dask.maps.cube import Cube
from ecogeo_dask.raster.layer import Layer
from ecogeo_dask.raster.store.entries import Mask
from ecogeo_dask.raster.store.picks import Picks
from ecogeo_dask.raster.store.records import entry_name
from ecogeo_dask.raster.store.stored_layer import StoredLayer
from ecogeo_dask.report.summary import FactorSummary, GridSummary, Summary
from ecogeo_dask.study.context import CONTEXT, WIDEST_FIRST
from ecogeo_dask.study.errors import StudyError, km2_text, note
from ecogeo_dask.support.base import Support
from ecogeo_dask.workflow.factor_layers import Builder, routing_entry
from ecogeo_dask.workflow.keys import digest
from ecogeo_dask.workflow.run_log import entries_of
from ecogeo_dask.workflow.site import describe_grid
from ecogeo_dask.workflow.state import RunState

StoredLayers = dict[str, StoredLayer]


@dataclass(frozen=True)
class StoredSupport:
    """The pixels, cells or units that are mapped, with the area of each."""

    support: Support
    weights: StoredLayer  # the area of each place inside the boundary
    mask: Mask  # for storing layers on the support
    tile: int
    grid: GridSummary
    entries: dict[str, str]  # of the support's own files

    def km2(self, weight: float) -> float:
        return weight * self.support.unit_area / 1e6

    def cube(self, layers: Mapping[str, Layer]) -> Cube:
        return Cube(self.support, layers, self.tile)

    def summary(self) -> Summary:
        return {"grid": self.grid, "stored": self.entries} if self.entries else {"grid": self.grid}


@dataclass(frozen=True)
class StoredCube:
    """Every factor of a study, and its terrain context if the model has any."""

    places: StoredSupport
    layers: StoredLayers  # on the support
    on_pixels: StoredLayers
    described: dict[str, FactorSummary]

    def summary(self) -> Summary:
        layers = {"factors": entries_of(self.on_pixels), "cube": entries_of(self.layers)}
        return {"layers": layers, "factors": {n: about for n, about in self.described.items() if n not in CONTEXT}}


def compute_factors(
    job: RunState, context_of: str | None, picks: Callable[[], Picks | None] = lambda: None
) -> StoredLayers:
    """Store every factor on the pixels, and the terrain context of the elevation factor `context_of`.

    This needs no support, so a support may be drawn from a factor.
    """
    study, region, builder, keys = job.study, job.site.region, Builder(job, context_of), dict(job.factor_keys)
    if context_of:
        keys |= dict.fromkeys(WIDEST_FIRST, digest(keys[context_of], study.depends_on(context_of)))

    def open_layers(names: list[str]) -> dict[str, Layer]:
        # Files come first, so that one at fault is named before flow is routed.
        own = sorted((name for name in names if name in study.factors), key=lambda n: bool(study.factors[n].parents))
        return {name: builder.layer(name) for name in own} | (builder.context() if len(own) < len(names) else {})

    mask = Mask(region, region.touches)
    factors = job.store.layers(keys, open_layers, mask, job.tile, "Factors", builder.notes, picks)
    for name, factor in study.factors.items():
        if not factors[name].tally.weight:
            raise StudyError(
                "no value lies in the region. Check its `crs` and `nodata`, and the boundary.", key=f"factors.{name}"
            )
        if factor.traits.routes_flow:
            job.store.work(routing_entry(job, factor.parents["of"]))  # marks it as used, so that `clean` keeps it
    return factors


def store_support(job: RunState, support: Support) -> StoredSupport:
    """Store the area of each place, and the files by which the results name and find the places."""
    key, tile, mask = job.support_key, support.tile(job.tile), Mask(support.weights, support.touches)
    weights = job.store.layers({"weight": key}, lambda _: {"weight": support.weights}, mask, tile, "")["weight"]
    entries = {}
    for name, make in support.files().items():
        entries[name] = entry_name(name, key)
        job.store.files(entries[name], make)
    # The weights of pixels are quicker to make again than to read.
    mask = Mask(weights if support.aggregates else support.weights, support.touches)
    grid = describe_grid(job.site, support, weights.tally.weight * support.unit_area / 1e6)
    return StoredSupport(support, weights, mask, tile, grid, entries)


def aggregate_factors(job: RunState, factors: StoredLayers, places: StoredSupport) -> StoredCube:
    """Store the factors on the support, and note where they are missing."""
    support, layers = places.support, factors

    def aggregate(names: list[str]) -> Mapping[str, Layer]:
        return support.aggregate({name: factors[name] for name in names}, job.tile)

    if support.aggregates:
        layers = job.store.layers(job.cube_keys, aggregate, places.mask, places.tile, support.name.capitalize())
    described = {name: _describe(job, places, name, layer) for name, layer in layers.items()}
    _note_gaps({name: described[name]["missing_km2"] for name in job.study.predictors}, places.grid["area_km2"])
    return StoredCube(places, layers, factors, described)


def _note_gaps(missing_km2: Mapping[str, float], region_km2: float) -> None:
    """Make one note for all factors that lack the same area."""
    for lost in dict.fromkeys(filter(None, missing_km2.values())):
        names = ", ".join(name for name, area in missing_km2.items() if area == lost)
        note(f"{names}: missing on {km2_text(lost)} ({lost / region_km2:.2%} of the region).")


def _describe(job: RunState, places: StoredSupport, name: str, layer: StoredLayer) -> FactorSummary:
    factor, tally, legend = job.study.factors.get(name), layer.tally, layer.legend
    kind, use = (factor.kind, factor.use) if factor else ("context", True)
    missing = places.km2(places.weights.tally.weight - tally.weight)
    found = FactorSummary(kind=kind, use=use, scale=legend.scale, units=legend.units, missing_km2=missing)
    if legend.scale == "categorical":
        found["classes"] = [
            {"code": code, "name": legend.class_name(code), "area_km2": places.km2(weight)}
            for code, weight in sorted(tally.classes.items())
        ]
    else:
        found["min"], found["max"] = (end if math.isfinite(end) else None for end in (tally.low, tally.high))
    return found
