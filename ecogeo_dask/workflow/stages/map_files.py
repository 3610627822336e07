"""The end of the stage `maps`: a GeoTIFF of each map, and the table of cells or units."""

from dataclasses import dataclass
from functools import partial

from ecogeo_dask.compute.steps import on_workers
from ecogeo_dask.raster.cog import write_cog
from ecogeo_dask.raster.store.entries import Mask
from ecogeo_dask.report.style.colours import zone_colours
from ecogeo_dask.report.summary import DriversGrid, Summary
from ecogeo_dask.study.recipes import RECIPES
from ecogeo_dask.support.base import Support
from ecogeo_dask.workflow.keys import digest
from ecogeo_dask.workflow.output.cells_table import write_cells
from ecogeo_dask.workflow.results.stored_run import map_label
from ecogeo_dask.workflow.run_log import entries_of
from ecogeo_dask.workflow.stages.factors import StoredCube, StoredLayers
from ecogeo_dask.workflow.state import RunState


@dataclass(frozen=True)
class WrittenMaps:
    maps: StoredLayers  # on the support
    rasters: StoredLayers  # the same, georeferenced

    def summary(self) -> Summary:
        return {"layers": {"maps": entries_of(self.maps), "rasters": entries_of(self.rasters)}}


def write_rasters(
    job: RunState, support: Support, maps: StoredLayers, drivers: DriversGrid | None, subfolder: str = ""
) -> StoredLayers:
    """Write a GeoTIFF of each map, and return the maps as they are georeferenced."""
    study, folder, region = job.study, job.output.folder, job.site.region
    rasters = maps
    if not support.is_raster:
        keys = {name: digest(layer.key, "painted") for name, layer in maps.items()}
        painted = {name: support.paint(layer) for name, layer in maps.items()}
        rasters = job.store.layers(keys, lambda _: painted, Mask(region, region.touches), job.tile, "Painting units")
    keys, writes = {}, {}
    for name, layer in rasters.items():
        colours = zone_colours(study.zone_count, RECIPES[study.recipe].high_is_bad) if name == "zones" else None
        label, file = map_label(name, drivers), f"{subfolder}{name}.tif"
        keys[file] = digest(layer.key, colours)
        touches = region.touches if layer.grid == region.grid else None
        writes[file] = partial(
            write_cog, layer, folder, file, tile=layer.tile, colours=colours, description=label, touches=touches
        )
    job.output.publish_together(keys, lambda files: on_workers([writes[file] for file in files]))
    return rasters


def write_maps(job: RunState, cube: StoredCube, maps: StoredLayers, drivers: DriversGrid | None) -> WrittenMaps:
    study, support, folder = job.study, cube.places.support, job.output.folder
    rasters = write_rasters(job, support, maps, drivers)
    if support.aggregates:
        # Maps on a coarser grid say nothing of a single cell, and are left out.
        columns = {name: cube.layers[name] for name in study.predictors}
        columns |= {name: layer for name, layer in maps.items() if layer.grid == support.grid}
        write = partial(write_cells, support, job.site.grid.crs, cube.places.weights, columns, folder)
        job.output.publish("cells.gpkg", digest({name: layer.key for name, layer in columns.items()}), write)
    return WrittenMaps(maps, rasters)
