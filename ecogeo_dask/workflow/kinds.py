"""How each kind of factor becomes a layer."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ecogeo_dask.factors import terrain
from ecogeo_dask.factors.disaggregation import disaggregate
from ecogeo_dask.factors.hydrology.routing import discard_if_cut_short, route
from ecogeo_dask.factors.hydrology.wetness import Spi, Twi
from ecogeo_dask.factors.indices import normalised_difference
from ecogeo_dask.factors.interpolation import Idw
from ecogeo_dask.factors.neighbourhood import Relief, Tpi
from ecogeo_dask.factors.proximity import Density, Distance
from ecogeo_dask.raster.grid import Window
from ecogeo_dask.raster.layer import Layer, Remembered, Unnoted
from ecogeo_dask.sources.files import expand, file_type
from ecogeo_dask.sources.polygons import Region, open_polygons
from ecogeo_dask.sources.rasters import open_raster
from ecogeo_dask.sources.scenes import open_index
from ecogeo_dask.sources.vectors import read_features, read_polygons
from ecogeo_dask.study.errors import StudyError, blaming, collecting_notes
from ecogeo_dask.study.factors import INDEX_BANDS, Neighbourhood, Terrain
from ecogeo_dask.study.limits import MAX_PIXELS
from ecogeo_dask.workflow.cluster import foreign_client
from ecogeo_dask.workflow.inputs import digest
from ecogeo_dask.workflow.job import Job
from ecogeo_dask.workflow.remote import stage


class Builder:
    """Makes each factor's layer once. They are not masked, so derived factors see beyond the boundary."""

    def __init__(self, job: Job) -> None:
        self.job, self.grid = job, job.site.grid
        self.notes: dict[str, list[str]] = {}
        self._layers: dict[str, Layer] = {}
        self._routed: dict[str, Layer] = {}
        self._children = Counter(name for factor in job.study.factors.values() for name in factor.parents.values())

    def layer(self, name: str) -> Layer:
        if name not in self._layers:
            factor = self.job.study.factors[name]
            with blaming(f"factors.{name}"), collecting_notes() as notes:
                layer = KINDS[factor.kind](self, factor)
            if factor.units is not None:
                layer.legend = replace(layer.legend, units=factor.units)
            self.notes[name] = [f"{name}: {text}" for text in notes]
            self._layers[name] = Remembered(layer) if self._children[name] else layer
        return self._layers[name]

    def parent(self, name: str) -> Layer:
        layer = self.layer(name)
        if layer.legend.scale != "continuous":
            raise StudyError(f"it derives from {name!r}, which is {layer.legend.scale}. Name a continuous factor.")
        return Unnoted(layer)

    def is_elevation(self, factor: Any) -> bool:
        factors = self.job.study.factors
        return any(isinstance(f, Terrain | Neighbourhood) and factors[f.of] is factor for f in factors.values())

    def routing_extent(self, name: str) -> Window:
        """All of an elevation factor, unless [grid] margin limits it."""
        extent, margin = self.parent(name).extent, self.job.study.grid.margin
        if margin is not None:
            extent = extent.overlap(self.grid.window.pad(math.ceil(margin / self.grid.dx)))
        if extent.size > MAX_PIXELS:
            raise StudyError(
                f"flow would be routed over all of {name!r}: {extent.size:,} pixels, and the limit is {MAX_PIXELS:,}. "
                "Set [grid] margin to how far outside the region its rivers rise, in metres."
            )
        return extent

    def catchment(self, name: str) -> Layer:
        """One routing serves catchment area, TWI and SPI."""
        if name not in self._routed:
            folder = self.job.store.work(routing_entry(self.job, name))
            discard_if_cut_short(folder)
            self._routed[name] = Remembered(
                route(self.parent(name), self.routing_extent(name), folder, self.job.tile), 0
            )
        return self._routed[name]

    def within_reach(self, layer: Any) -> Layer:
        """A layer of files, from copies in the output store if the workers cannot see the files themselves."""
        client = foreign_client()
        copies = stage(client, layer.urls, self.job.store.work) if client else {}
        return layer.relocated(copies) if copies else layer

    def spread(self, density: Layer, **totals: Any) -> Layer:
        return disaggregate(density, Region(self.job.site.boundary, self.grid), **totals)

    def geometries(self, factor: Any) -> np.ndarray:
        return read_features(factor.files, self.grid.crs).geometry.to_numpy()


def routing_entry(job: Job, elevation: str) -> str:
    return f"routing-{digest(job.factor_keys[elevation], job.study.grid.margin)}"


def _from_files(build: Builder, factor: Any) -> Layer:
    classes = getattr(factor, "classes", None)
    if file_type(expand(factor.source)[0]) == "raster":
        layer = open_raster(factor.files, build.grid, factor.kind, classes, heights=build.is_elevation(factor))
        return build.within_reach(layer)
    if factor.kind == "count":
        raise StudyError('`count` takes a raster. For points use "density", and for polygon totals "disaggregate".')
    return open_polygons(factor.files, build.grid, factor.kind, classes)


def _index(build: Builder, factor: Any) -> Layer:
    if factor.source:
        return build.within_reach(open_index(factor.kind, factor.source, build.grid, factor.max_cloud))
    return normalised_difference(*(build.parent(getattr(factor, band)) for band in INDEX_BANDS[factor.kind]))


def _idw(build: Builder, factor: Any) -> Layer:
    points = read_features(factor.files, build.grid.crs)
    return Idw(points.geometry.to_numpy(), points["value"].to_numpy(), build.grid, factor.power, factor.neighbours)


def _disaggregate(build: Builder, factor: Any) -> Layer:
    density = build.parent(factor.of)
    if not factor.source:
        return build.spread(density, total=factor.total)
    polygons = read_polygons(factor.files, build.grid.crs)
    return build.spread(density, polygons=polygons.geometry.to_numpy(), totals=polygons["value"].to_numpy())


KINDS: dict[str, Callable[[Builder, Any], Layer]] = {
    **dict.fromkeys(("continuous", "categorical", "count"), _from_files),
    "slope": lambda build, factor: terrain.Slope(build.parent(factor.of)),
    "aspect": lambda build, factor: terrain.Aspect(build.parent(factor.of)),
    "plan_curvature": lambda build, factor: terrain.PlanCurvature(build.parent(factor.of)),
    "profile_curvature": lambda build, factor: terrain.ProfileCurvature(build.parent(factor.of)),
    "tpi": lambda build, factor: Tpi(build.parent(factor.of), factor.radius),
    "relief": lambda build, factor: Relief(build.parent(factor.of), factor.radius),
    "catchment_area": lambda build, factor: Remembered(build.catchment(factor.of), 0),
    "twi": lambda build, factor: Twi(build.catchment(factor.of), build.parent(factor.of)),
    "spi": lambda build, factor: Spi(build.catchment(factor.of), build.parent(factor.of)),
    "distance": lambda build, factor: Distance(build.geometries(factor), build.grid),
    "density": lambda build, factor: Density(build.geometries(factor), build.grid, factor.radius),
    "idw": _idw,
    "disaggregate": _disaggregate,
    **dict.fromkeys(INDEX_BANDS, _index),
}
