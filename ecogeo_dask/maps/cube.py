"""The cube: all factors on a support, with a way to call a function on each of its tiles."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ecogeo_dask.compute.tasks import run_tasks
from ecogeo_dask.raster.folder import Folder
from ecogeo_dask.raster.grid import Window
from ecogeo_dask.raster.layer import Layer, read_layers
from ecogeo_dask.raster.store.picks import picked
from ecogeo_dask.raster.store.stored_layer import StoredLayer
from ecogeo_dask.study.scales import Legend

if TYPE_CHECKING:
    import pandas as pd

    from ecogeo_dask.support.base import Support

Columns = dict[str, np.ndarray]
Visit = tuple[Window, Any]  # a tile, and what the function needs for it


@dataclass
class Cube:
    support: "Support"
    layers: Mapping[str, Layer]
    tile: int

    @property
    def legends(self) -> dict[str, Legend]:
        return {name: layer.legend for name, layer in self.layers.items()}

    @property
    def tiles(self) -> list[Window]:
        return [tile for tile in self.support.grid.window.tiles(self.tile) if self.support.touches(tile)]

    def visit(self, function: Callable[..., Any], visits: Sequence[Visit], *shared: Any, label: str) -> Iterator[Any]:
        """Yield `function(columns, tile, extra, *shared)` for each visit, in order."""
        return run_tasks(_read_and_call, visits, function, self.layers, shared, label=label)

    def gather(self, places: np.ndarray) -> Columns:
        """The values at these flat indices of the grid. Only the tiles that hold one are read."""
        grid = self.support.grid
        rows, columns = np.divmod(places, grid.width)
        tile_numbers = rows // self.tile * grid.width + columns // self.tile
        order = np.argsort(tile_numbers, kind="stable")
        groups, visits = [], []
        for group in np.split(order, np.flatnonzero(np.diff(tile_numbers[order])) + 1) if len(order) else ():
            top, left = (int(index[group[0]]) // self.tile * self.tile for index in (rows, columns))
            tile = Window(top, left, top + self.tile, left + self.tile).overlap(grid.window)
            if self.support.touches(tile):
                groups.append(group)
                visits.append((tile, (rows[group] - top, columns[group] - left)))
        gathered = {name: np.full(len(places), np.nan, np.float32) for name in self.legends}
        for group, values in zip(groups, self._values_at(visits), strict=True):
            for name in gathered:
                gathered[name][group] = values[name]
        return gathered

    def _values_at(self, visits: Sequence[Visit]) -> Iterator[Columns]:
        return self.visit(_pick, visits, label="Sampling")


@dataclass
class PickedCube(Cube):
    """A cube that gathers from the picks in `folder`, and reads only the tiles and layers that those lack."""

    layers: Mapping[str, StoredLayer]
    folder: Folder

    def _values_at(self, visits: Sequence[Visit]) -> Iterator[Columns]:
        return run_tasks(_picked_or_read, visits, self.layers, self.folder, label="Sampling")


def _picked_or_read(visit: Visit, layers: Mapping[str, StoredLayer], folder: Folder) -> Columns:
    (tile, index), entries = visit, {name: layer.entry for name, layer in layers.items()}
    found = picked(folder, entries, tile, index[0] * tile.shape[1] + index[1])
    return found | _read_and_call(visit, _pick, {name: layers[name] for name in layers if name not in found}, ())


def _read_and_call(visit: Visit, function: Callable[..., Any], layers: Mapping[str, Layer], shared: Any) -> Any:
    return function(read_layers(layers, visit[0]), *visit, *shared)


def _pick(columns: Columns, _: Window, index: tuple[np.ndarray, np.ndarray]) -> Columns:
    return {name: values[index] for name, values in columns.items()}


def complete(columns: Mapping[str, np.ndarray], names: Sequence[str]) -> np.ndarray:
    """Where none of the named columns is missing."""
    missing = np.isnan(columns[names[0]])
    for name in names[1:]:
        missing |= np.isnan(columns[name])
    return ~missing


def as_table(columns: Mapping[str, np.ndarray], legends: Mapping[str, Legend]) -> "pd.DataFrame":
    """Columns as a table that learning takes: classes by name, and the circular factors marked."""
    import pandas as pd

    table = pd.DataFrame(dict(columns))
    for name, legend in legends.items():
        if legend.scale == "categorical" and name in columns:
            codes, positions = np.unique(columns[name], return_inverse=True)
            names = np.array([None if np.isnan(code) else legend.class_name(code) for code in codes], object)
            table[name] = pd.Categorical(names[positions])
    table.attrs["circular"] = [name for name in columns if name in legends and legends[name].scale == "circular"]
    return table
