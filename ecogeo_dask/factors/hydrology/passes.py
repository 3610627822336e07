"""Runs a pass over tiles and saves each tile's arrays in a file, so that the pass can resume where it stopped."""

import json
from collections.abc import Callable, Collection, Container, Iterator, Mapping
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from ecogeo_dask.compute.tasks import run_tasks
from ecogeo_dask.raster.folder import Folder, overlapped
from ecogeo_dask.raster.grid import Window
from ecogeo_dask.raster.store.array_files import Record, load, name_of, save

Finished = tuple[Window, int, Folder]  # the extent, the size and the folder of tiles
_FINISHED = "finished.json"


def tiles_made_once(folder: Folder, extent: Window, tile: int, compute: Callable[[Folder], None]) -> Finished:
    """Have `compute` fill a subfolder with tiles, unless that has been done at any tile size."""
    while not (found := finished_tiles(folder)):
        compute(folder / f"tiles-{tile}")
        folder.write_sealed(_FINISHED, json.dumps([extent, tile]).encode())
    return found


def finished_tiles(folder: Folder) -> Finished | None:
    """Find what `tiles_made_once` has finished in a folder, and remove the working files beside it."""
    if _FINISHED not in (names := folder.names()):
        return None
    extent, tile = json.loads(folder.read_sealed(_FINISHED))
    for name in names - {_FINISHED, f"tiles-{tile}"}:
        folder.remove(name)
    return Window(*extent), tile, folder / f"tiles-{tile}"


def save_by_row(
    folder: Folder, tiles: list[Window], with_data: Container[Window], values: Callable[[Window], np.ndarray]
) -> None:
    """Save values for the tiles with data. One process writes them, so one file holds a whole row of tiles."""
    for top, row in groupby(tiles, lambda tile: tile.top):
        save(folder / "rows", str(top), {name_of(tile): values(tile) for tile in row if tile in with_data})


def saved(folder: Folder, tiles: Collection[Window]) -> Iterator[tuple[Window, Record]]:
    """Load the records that a folder holds of these tiles."""
    names = folder.names()
    done = [tile for tile in tiles if name_of(tile) in names]
    return zip(done, overlapped(folder.url, partial(load, folder), map(name_of, done)), strict=True)


def computed(
    work: Callable[..., Record], given: Mapping[Window, Any], folder: Folder, *shared: Any, label: str
) -> Iterator[tuple[Window, Record]]:
    """Run `work(tile, given[tile], *shared)` for each tile, and save and yield the record that it returns."""

    def work_and_save(item: tuple[Window, Any]) -> Record:
        save(folder, name_of(item[0]), record := work(*item, *shared))
        return record

    return zip(given, run_tasks(work_and_save, list(given.items()), label=label), strict=True)


def resumed(
    work: Callable[..., Record], given: Mapping[Window, Any], folder: Folder, *shared: Any, label: str
) -> Iterator[tuple[Window, Record]]:
    """Do as `computed` does, but load the records that exist already. The order of the tiles is not kept."""
    pending = dict(given)
    for tile, record in saved(folder, given):
        del pending[tile]
        yield tile, record
    yield from computed(work, pending, folder, *shared, label=label)
