"""How large a tile may be, and whether a job fits the disk."""

import os
import shutil

from ecogeo_dask.raster.folder import Folder, is_remote
from ecogeo_dask.raster.grid import Grid
from ecogeo_dask.study.errors import StudyError
from ecogeo_dask.study.limits import MAX_TILES
from ecogeo_dask.study.schema import Study

SMALLEST_TILE, LARGEST_TILE = 16, 8192
ROUTED_KINDS = ("catchment_area", "twi", "spi")
IDLE_WORKER_BYTES = 400 * 2**20  # the interpreter and its libraries
_WORKING_BYTES = 80  # a pixel, for the hungriest kernel
_STORED_BYTES = {"categorical": 0.05, "routing": 1.5, "other": 2.4}  # a pixel, compressed, as found on real terrain


def task_bytes(study: Study, tile: int) -> int:
    """About the most memory that one task takes."""
    layers = len(study.factors) * (2 if "drivers" in study.maps.extra else 1) + len(study.model.learners) + 4
    return tile * tile * (_WORKING_BYTES + 4 * layers)


def choose_tile(study: Study, grid: Grid, memory: int, asked: int | None) -> int:
    """Tiles enough to keep workers busy, few enough to keep the graph small, and within `memory` a thread.

    The number of workers has no say, so that a run resumed on another cluster finds its tiles.
    """
    if asked is not None:
        if not SMALLEST_TILE <= asked <= LARGEST_TILE:
            raise StudyError(f"--tile {asked} is out of range. Give {SMALLEST_TILE} to {LARGEST_TILE} pixels.")
        if grid.window.size > MAX_TILES * asked**2:
            raise StudyError(f"--tile {asked} cuts this grid into over {MAX_TILES:,} tiles. Give a larger one.")
        return asked
    tile = 512 if grid.window.size < 20e6 else 1024 if grid.window.size < 2e9 else 2048
    while tile > 256 and task_bytes(study, tile) > (memory - IDLE_WORKER_BYTES) / 2:
        tile //= 2
    return tile


def stored_bytes(study: Study, pixels: float, *, maps: bool) -> dict[str, float]:
    """About what each layer takes on disk, for so many pixels inside the boundary."""
    sizes = {name: _STORED_BYTES.get(factor.kind, _STORED_BYTES["other"]) for name, factor in study.factors.items()}
    if any(factor.kind in ROUTED_KINDS for factor in study.factors.values()):
        sizes["routing"] = _STORED_BYTES["routing"]
    if maps and not study.grid.cell:
        extra = {"members": len(study.model.learners) + 2, "uncertainty": 1, "applicability": 1}
        coarser = study.maps.drivers_resolution or study.grid.units
        extra["drivers"] = 0 if coarser else len(study.predictors)
        sizes["probability"] = 2 * _STORED_BYTES["other"] * (1 + sum(extra.get(name, 0) for name in study.maps.extra))
    return {name: size * pixels for name, size in sizes.items()}


def nearest_existing(path: str) -> str:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path


def refuse_if_too_large(folder: Folder, needed: float) -> None:
    if is_remote(folder.url):
        return
    free = shutil.disk_usage(nearest_existing(folder.url)).free
    if needed > free:
        raise StudyError(
            f"This run needs about {needed / 1e9:,.2f} GB in {folder.url}, and {free / 1e9:,.2f} GB are free. "
            "Free some space (`ecogeo clean` may help), choose another --out, or set a coarser [grid] resolution."
        )
