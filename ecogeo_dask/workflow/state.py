"""What the stages of a run share: the study with its grid and keys, the output folder and the store."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import shapely

from ecogeo_dask.compute.cluster import memory_of_a_thread, planned_threads
from ecogeo_dask.maps.sampling.survey import Survey, survey_of
from ecogeo_dask.raster.folder import Folder, is_remote
from ecogeo_dask.raster.store.entries import Store
from ecogeo_dask.sources.labels.inventory import Inventory, read_inventory
from ecogeo_dask.sources.labels.withholding import without_test
from ecogeo_dask.sources.vector.features import read_polygons
from ecogeo_dask.study.errors import StudyError, blaming
from ecogeo_dask.study.keys.sections import FileLabels
from ecogeo_dask.study.schema import Study
from ecogeo_dask.support.base import Support
from ecogeo_dask.support.boundary import on_grid
from ecogeo_dask.workflow.keys import InputKeys, digest
from ecogeo_dask.workflow.output.manifest import LAYERS, Output
from ecogeo_dask.workflow.site import Site, site_of, support_of
from ecogeo_dask.workflow.sizing import choose_tile

if TYPE_CHECKING:
    import geopandas as gpd


@dataclass
class RunState:
    """What follows from the study and its files alone. What a stage computes is in that stage's result."""

    study: Study
    inputs: InputKeys
    output: Output
    asked_tile: int | None = None
    shared_store: Folder | None = None  # another run's, in place of one in the output folder

    def with_factors_of(self, study: Study) -> Self:
        """The state for a study that differs only in its factors, on this grid and support and in this store."""
        other = copy(self)
        other.study, other.store, other.site, other.tile = study, self.store, self.site, self.tile
        other.support, other.support_key = self.support, self.support_key  # slope units stay those of this DEM
        vars(other).pop("factor_keys", None)
        return other

    @cached_property
    def store(self) -> Store:
        return Store(self.shared_store or self.output.folder / LAYERS)

    @cached_property
    def site(self) -> Site:
        return site_of(self.study, self.inputs)

    @cached_property
    def support(self) -> Support:
        """The support as it is known so far. Squares stand in for slope units until those are given to `use`."""
        return support_of(self.study, self.site)

    def use(self, support: Support) -> None:
        """Put a support in the place of the one that stood in for it, and forget what was worked out on that."""
        self.support = support
        vars(self).pop("survey", None)

    @cached_property
    def tile(self) -> int:
        return choose_tile(
            self.study,
            self.site.grid,
            memory_of_a_thread(),
            self.asked_tile,
            threads=planned_threads(),
            touches=self.site.region.touches,
            remote=is_remote(self.output.folder.url),
            earlier=self.output.tile,
        )

    @property
    def support_tile(self) -> int:
        return self.support.tile(self.tile)

    @cached_property
    def factor_keys(self) -> dict[str, str]:
        """The key of each factor on the pixels."""
        keys: dict[str, str] = {}
        pixels = self.site.pixels_key
        for name in self.study.build_order:
            factor = self.study.factors[name]
            parents = [keys[parent] for parent in factor.parents.values()]
            margin = self.study.grid.margin if factor.traits.routes_flow else None
            region = self._boundary_key if factor.traits.uses_boundary else None
            keys[name] = self.inputs.key(f"factors.{name}", factor, pixels, parents, margin, region)
        return {name: keys[name] for name in self.study.factors}

    @cached_property
    def _boundary_key(self) -> str:
        return self.inputs.key("grid.boundary", self.study.grid.boundary)

    @cached_property
    def support_key(self) -> str:
        settings = self.study.grid
        place = [self.site.pixels_key, self._boundary_key, settings.cell]
        # `check` goes on without a factor that is at fault.
        dem = [self.factor_keys.get(drawn.of), settings.margin] if (drawn := settings.slope_units) else []
        return self.inputs.key("grid.units", settings.units, *place, *dem)

    @property
    def cube_keys(self) -> dict[str, str]:
        """The key of each factor on the support."""
        if not self.support.aggregates:
            return self.factor_keys
        return {name: digest(key, self.support_key) for name, key in self.factor_keys.items()}

    @cached_property
    def inventory(self) -> Inventory:
        """The labels, without the features of the test."""
        return self._labels if self.test is None else without_test(self._labels, self.test)

    @cached_property
    def _labels(self) -> Inventory:
        study, grid = self.study, self.site.grid
        assert isinstance(study.labels, FileLabels)
        with blaming("labels"):
            return read_inventory(study.labels, grid.crs, grid.bounds(), study.seed, study.method.recommended)

    @cached_property
    def test(self) -> Inventory | None:
        test, grid = self.study.validation.test, self.site.grid
        with blaming("validation.test"):
            return read_inventory(test, grid.crs, grid.bounds(), self.study.seed) if test else None

    @property
    def withheld_key(self) -> str | None:
        """The key of what is left of the labels, if the test takes any away. Nothing else of it reaches training."""
        if self.test is None or not isinstance(self.study.labels, FileLabels):
            return None
        left, whole = self.inventory, self._labels
        if (len(left.x), len(left.left_out)) == (len(whole.x), len(whole.left_out)):
            return None
        return digest(left.x.tobytes(), left.y.tobytes(), shapely.bounds(left.left_out).tobytes())

    @property
    def buffer(self) -> float:
        """The metres between a drawn negative and any slide."""
        given = getattr(self.study.labels, "buffer", None)
        return 2 * self.site.grid.dx if given is None else given

    @cached_property
    def survey(self) -> Survey:
        labels, grid = self.study.labels, self.site.grid
        region = on_grid(self.site.boundary, grid)
        if not isinstance(labels, FileLabels):
            return Survey(self.support, region)
        surveyed = labels.surveyed or (None if self.study.method.recommended else "all")
        return survey_of(self.support, region, self.inventory, surveyed, grid, self.buffer)

    @property
    def crowns_on(self) -> str | None:
        """The elevation factor on which the crowns of slides are found, or None if a point inside stands for each."""
        point, elevation = getattr(self.study.labels, "point", None), next(iter(self.study.elevations), None)
        if point == "crown" and not elevation:
            raise StudyError(
                'a crown is found on an elevation factor, and the study has none. Add one named "elevation", '
                'with use = false if the model is not to see it, or set point = "inside".',
                key="labels.point",
            )
        return elevation if point == "crown" or (point is None and self.study.method.recommended) else None

    @cached_property
    def at_crowns(self) -> dict[Inventory, Inventory]:
        """Each inventory that has been moved to its crowns so far, with the result."""
        return {}

    @property
    def crown_key(self) -> str | None:
        return self.crowns_on and self.factor_keys[self.crowns_on]

    @cached_property
    def districts(self) -> "gpd.GeoDataFrame | None":
        """The polygons of [zones] by, one for each name."""
        if not self.study.zones.by:
            return None
        with blaming("zones.by"):
            polygons = read_polygons(self.study.zones.by, self.site.grid.crs)
        polygons["value"] = polygons["value"].astype("string").fillna("(no name)")
        return polygons.dissolve("value").reset_index()
