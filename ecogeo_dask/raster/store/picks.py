"""The values of layers at a few places, put aside while the layers are stored.

Samples lie in nearly every tile, so taking them from the stored layers would unpack all of those once more.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ecogeo_dask.raster.folder import Damaged, Folder
from ecogeo_dask.raster.grid import Window
from ecogeo_dask.raster.store.array_files import Record, load, name_of, save

_PLACES = "places"  # no layer's entry has this name


@dataclass(frozen=True)
class Picks:
    """One file for each tile, which holds values by the entry of their layer. So they are never out of date."""

    folder: Folder
    places: np.ndarray  # flat indices of the grid, in rising order
    width: int  # of the grid

    def within(self, tile: Window) -> np.ndarray:
        """Return the places that lie in a tile, as flat indices of the tile."""
        first, end = np.searchsorted(self.places, [tile.top * self.width, tile.bottom * self.width])
        rows, columns = np.divmod(self.places[first:end], self.width)
        inside = (tile.left <= columns) & (columns < tile.right)
        return ((rows - tile.top) * tile.shape[1] + columns - tile.left)[inside]

    def write(self, tile: Window, places: np.ndarray, values: Record) -> None:
        if len(places):
            save(self.folder, name_of(tile), {_PLACES: places} | values)


def picked(folder: Folder, entries: Mapping[str, str], tile: Window, places: np.ndarray) -> Record:
    """Return the values at flat indices of a tile, for those of the layers that were picked at all of them."""
    try:
        record = load(folder, name_of(tile), {_PLACES, *entries.values()})
    except (FileNotFoundError, Damaged):
        return {}
    positions = np.searchsorted(record[_PLACES][:-1], places)
    if (record[_PLACES][positions] != places).any():
        return {}
    return {name: record[entry][positions] for name, entry in entries.items() if entry in record}
