"""Build the layer of each factor. The kinds are declared in `study/keys/factors.py`."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ecogeo_dask.compute.steps import on_a_worker
from ecogeo_dask.factors.disaggregation import disaggregate
from ecogeo_dask.factors.hydrology.layers import Catchment
from ecogeo_dask.factors.hydrology.routing import route
from ecogeo_dask.factors.hydrology.wetness import Spi, Twi
from ecogeo_dask.factors.proximity.interpolation import Idw
from ecogeo_dask.factors.proximity.layers import Density, Distance
from ecogeo_dask.factors.spectral.indices import BandIndex, sample_bands
from ecogeo_dask.factors.spectral.reflectance import TRUSTED_UNITS, BandScaling, IndexBand
from ecogeo_dask.factors.terrain import derivatives
from ecogeo_dask.factors.terrain.coarse_dem import CoarseDem, is_coarse
from ecogeo_dask.factors.terrain.context import context_layers
from ecogeo_dask.factors.terrain.neighbourhood import Relief, Tpi
from ecogeo_dask.raster.grid import Window
from ecogeo_dask.raster.layer import LastReadKept, Layer, Pixelwise, WithoutNotes
from ecogeo_dask.raster.store.records import entry_name
from ecogeo_dask.sources.files.paths import expand, file_type
from ecogeo_dask.sources.raster.gap_filling import GapFilled
from ecogeo_dask.sources.raster.layers import RasterLayer, open_raster
from ecogeo_dask.sources.scenes.composite import IndexGroup, open_index
from ecogeo_dask.sources.vector.features import read_features, read_polygons, read_shapes
from ecogeo_dask.sources.vector.polygons import Region, open_polygons
from ecogeo_dask.study.context import REACH
from ecogeo_dask.study.errors import StudyError, blaming, collecting_notes
from ecogeo_dask.study.keys.factors import INDEX_BANDS, MeasuredFactor, TerrainFactor
from ecogeo_dask.study.limits import MAX_PIXELS
from ecogeo_dask.workflow.keys import digest
from ecogeo_dask.workflow.state import RunState
from ecogeo_dask.workflow.worker_checks import within_reach


class Builder:
    """Makes each factor's layer once. Layers are not masked, so derived factors see beyond the boundary."""

    def __init__(self, job: RunState, context_of: str | None = None) -> None:
        self.job, self.grid, self.context_of = job, job.site.grid, context_of
        self.notes: dict[str, list[str]] = {}
        self.from_catalogs: dict[str, Any] = {}  # the layers that read a catalogue's files, before gaps are filled
        self._layers: dict[str, Layer] = {}
        self._rasters: dict[str, RasterLayer] = {}
        self._surfaces: dict[str, Layer] = {}
        self._routed: dict[str, Layer] = {}
        self._index_groups: dict[str, IndexGroup] = defaultdict(IndexGroup)
        self._recoded_bands: dict[tuple[str, BandScaling], Layer] = {}
        self._children = Counter(name for factor in job.study.factors.values() for name in factor.parents.values())

    def layer(self, name: str) -> Layer:
        if name not in self._layers:
            factor = self.job.study.factors[name]
            with blaming(f"factors.{name}"), collecting_notes() as notes:
                layer = LAYER_MAKERS[factor.kind](self, factor)
                if isinstance(layer, RasterLayer):
                    self._rasters[name] = layer
                if getattr(factor, "catalog", None):
                    self.from_catalogs[name] = layer
                layer = _gaps_filled(factor, layer)
            if factor.units is not None:
                layer.legend = replace(layer.legend, units=factor.units)
            self.notes[name] = [f"{name}: {text}" for text in notes]
            if self._children[name] or name == self.context_of:
                layer = LastReadKept(layer, REACH if name == self.context_of else 1)
            self._layers[name] = layer
        return self._layers[name]

    def context(self) -> dict[str, Layer]:
        """Return the terrain context. Where the model could do without the elevation, its gaps count as level."""
        name = self.context_of
        assert name is not None
        layers = context_layers(self.parent(name), derivatives.Slope(self.surface(name)))
        if self.job.study.depends_on(name):
            return layers
        return {column: Pixelwise(np.nan_to_num, layer, legend=layer.legend) for column, layer in layers.items()}

    def parent(self, name: str) -> Layer:
        layer = self.layer(name)
        if layer.legend.scale != "continuous":
            raise StudyError(f"it derives from {name!r}, which is {layer.legend.scale}. Name a continuous factor.")
        return WithoutNotes(layer)

    def surface(self, name: str) -> Layer:
        """Return an elevation factor in the form that slopes and curvatures are taken of."""
        if name not in self._surfaces:
            dem, raster = self.parent(name), self._rasters.get(name)
            if raster and is_coarse(raster):
                dem = CoarseDem(dem, raster, partial(_gaps_filled, self.job.study.factors[name]))
            self._surfaces[name] = dem
        return self._surfaces[name]

    def index_of_scenes(self, factor: Any) -> Layer:
        """Open an index, which shares its reads with the others of the same scenes that have been opened."""
        same = {"source", "catalog", "dates", "months", "max_cloud", "max_scenes", "fill"}
        group = self._index_groups[factor.model_dump_json(include=same)]
        if factor.catalog:
            from ecogeo_dask.sources.catalog.scenes import open_scenes

            return self.within_reach(open_scenes(self.job.inputs.assets(factor), self.grid, group))
        layer = open_index(factor.kind, factor.source, self.grid, factor.max_cloud, factor, factor.coefficients, group)
        return self.within_reach(layer)

    def index_of_bands(self, factor: Any) -> Layer:
        """Make an index of band factors. Their files are read again if their names imply another scale or offset."""
        index = BandIndex(factor.kind, factor.coefficients, factor.thermal_constants)
        names = [getattr(factor, band) for band in factor.traits.bands]
        layers = [self.parent(name) for name in names]
        if all(layer.legend.units == TRUSTED_UNITS for layer in layers):
            return index.layer(*layers)
        conversion = index.conversion(list(map(self._band, names, sample_bands(layers))))
        if conversion.bands:
            layers = list(map(self._recoded, names, conversion.bands))
        return index.layer(*layers, result=conversion.result)

    def _recoded(self, name: str, encoding: BandScaling) -> Layer:
        if (name, encoding) not in self._recoded_bands:
            factor = self.job.study.factors[name].model_copy(update={**encoding._asdict(), "nodata": 0})
            self._recoded_bands[name, encoding] = LastReadKept(_gaps_filled(factor, _from_files(self, factor)), 0)
        return self._recoded_bands[name, encoding]

    def _band(self, name: str, sample: np.ndarray) -> IndexBand:
        sheets: list[Any] = [warp.sheet for warp in self._rasters[name].warps] if name in self._rasters else []
        headers = [header for sheet in sheets for header in sheet.headers]
        # In a file of several bands, the band's own name may tell the product.
        names = [
            h.name + (f"/{h.bands[h.band - 1]}" if h.bands[1:] and h.band <= len(h.bands) else "") for h in headers
        ]
        applied = BandScaling(headers[0].scale, headers[0].offset) if headers else BandScaling(1, 0)
        return IndexBand(repr(name), names, applied, sample)

    def is_elevation(self, factor: Any) -> bool:
        study = self.job.study
        names = [other.of for other in study.factors.values() if isinstance(other, TerrainFactor)]
        return any(
            study.factors.get(name) is factor
            for name in [*names, *study.named_elevations.values(), study.runout_elevation]
        )

    def routing_extent(self, name: str) -> Window:
        """Find the window that flow is routed over: all of the elevation factor, unless [grid] margin limits it."""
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
        """Return the catchment area on an elevation factor. Flow is routed once for all factors that need it."""
        if name not in self._routed:
            self._routed[name] = LastReadKept(self.routed(name), 0)
        return self._routed[name]

    def routed(self, name: str) -> Catchment:
        """Route flow over an elevation factor, unless the store holds the result."""
        folder = self.job.store.work(routing_entry(self.job, name))
        return on_a_worker(route, self.parent(name), self.routing_extent(name), folder, self.job.tile)

    def within_reach(self, layer: Any) -> Layer:
        """Make a layer read copies in the output store, if the workers cannot see its files themselves."""
        return within_reach(layer, self.job.store.work)

    def spread(self, density: Layer, **totals: Any) -> Layer:
        return disaggregate(density, Region(self.job.site.boundary, self.grid), **totals)


def routing_entry(job: RunState, elevation: str) -> str:
    return entry_name("routing", digest(job.factor_keys[elevation], job.study.grid.margin))


def _gaps_filled(factor: Any, layer: Layer) -> Layer:
    return GapFilled(layer, factor.fill) if getattr(factor, "fill", None) else layer


def _from_files(build: Builder, factor: Any) -> Layer:
    if factor.catalog:
        from ecogeo_dask.sources.catalog.tiles import open_tiles

        return build.within_reach(open_tiles(build.job.inputs.assets(factor), build.grid, build.is_elevation(factor)))
    classes = getattr(factor, "classes", None)
    if file_type(expand(factor.source)[0]) == "raster":
        layer = open_raster(factor.files, build.grid, factor.kind, classes, heights=build.is_elevation(factor))
        return build.within_reach(layer)
    factor.refuse(["dates", "months", "reduce"], "polygons have no time axis")
    if factor.kind == "count":
        raise StudyError('`count` takes a raster. For points use "density", and for polygon totals "disaggregate".')
    if factor.kind == "bearing":
        raise StudyError('`bearing` takes a raster of degrees. Rasterise the polygons, or use "categorical".')
    return open_polygons(factor.files, build.grid, factor.kind, classes)


def _index(build: Builder, factor: Any) -> Layer:
    return build.index_of_scenes(factor) if factor.source or factor.catalog else build.index_of_bands(factor)


def _idw(build: Builder, factor: Any) -> Layer:
    points = read_features(factor.files, build.grid.crs)
    return Idw(points.geometry.to_numpy(), points["value"].to_numpy(), build.grid, factor.power, factor.neighbours)


def _disaggregate(build: Builder, factor: Any) -> Layer:
    density = build.parent(factor.of)
    if not factor.source:
        return build.spread(density, total=factor.total)
    polygons = read_polygons(factor.files, build.grid.crs, "counts")
    return build.spread(density, polygons=polygons.geometry.to_numpy(), totals=polygons["value"].to_numpy())


LAYER_MAKERS: dict[str, Callable[[Builder, Any], Layer]] = {
    **dict.fromkeys(MeasuredFactor.kinds, _from_files),
    "categorical": _from_files,
    "slope": lambda build, factor: derivatives.Slope(build.surface(factor.of)),
    "aspect": lambda build, factor: derivatives.Aspect(build.surface(factor.of)),
    "plan_curvature": lambda build, factor: derivatives.PlanCurvature(build.surface(factor.of)),
    "profile_curvature": lambda build, factor: derivatives.ProfileCurvature(build.surface(factor.of)),
    "tpi": lambda build, factor: Tpi(build.parent(factor.of), factor.radius),
    "relief": lambda build, factor: Relief(build.parent(factor.of), factor.radius),
    "catchment_area": lambda build, factor: LastReadKept(build.catchment(factor.of), 0),
    "twi": lambda build, factor: Twi(build.catchment(factor.of), build.surface(factor.of)),
    "spi": lambda build, factor: Spi(build.catchment(factor.of), build.surface(factor.of)),
    "distance": lambda build, factor: Distance(read_shapes(factor.files, build.grid.crs, rasters=True), build.grid),
    "density": lambda build, factor: Density(read_shapes(factor.files, build.grid.crs), build.grid, factor.radius),
    "idw": _idw,
    "disaggregate": _disaggregate,
    **dict.fromkeys(INDEX_BANDS, _index),
}
