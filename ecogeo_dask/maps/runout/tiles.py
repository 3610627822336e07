"""Runout over a DEM of any size. Workers spread debris within tiles, and one process passes it across their edges.

That process holds only the pixels on the tiles' rims. A tile is visited again while its rim is offered more debris than
it has, and then goes on from the debris that it saved.
"""

from numbers import Real

import numpy as np

from ecogeo_dask.compute.tasks import run_tasks
from ecogeo_dask.factors.hydrology.frames import INSIDE, frame_of
from ecogeo_dask.factors.hydrology.layers import Tiled
from ecogeo_dask.factors.hydrology.passes import save_by_row, tiles_made_once
from ecogeo_dask.factors.hydrology.routing import fill
from ecogeo_dask.factors.hydrology.seams import Seams
from ecogeo_dask.maps.runout.spreading import SHARE, no_debris, release, spread
from ecogeo_dask.maps.runout.surface import surface_of_tile
from ecogeo_dask.raster.folder import Folder
from ecogeo_dask.raster.grid import Window
from ecogeo_dask.raster.layer import Layer
from ecogeo_dask.raster.store.array_files import load, name_of, save
from ecogeo_dask.study.errors import StudyError
from ecogeo_dask.study.scales import Legend

NEITHER, REACHED, SOURCE = range(3)
LEGEND = Legend("categorical", classes={NEITHER: "not reached", REACHED: "reached", SOURCE: "source"})


def runout(dem: Layer, sources: Layer, angle: float, extent: Window, folder: Folder, tile: int) -> Layer:
    """Where debris from the pixels at which `sources` is above 0 can reach: 2 source, 1 reached, 0 neither.

    `angle` is the reach angle in degrees. The result is NaN where the DEM is, and debris leaves at `extent`'s edge.
    `folder` must belong to these inputs alone. A result finished there is reused whatever its tile size.
    """
    check_angle(angle)

    def compute(result: Folder) -> None:
        _settle(fill(dem, extent, folder, tile), sources, angle, result)

    return _SavedTiles(dem.grid, *tiles_made_once(folder, extent, tile, compute))


def check_angle(angle: float) -> None:
    if not isinstance(angle, Real) or not 0 < angle < 90:
        raise StudyError(f"The reach angle is {angle!r}. Give degrees above 0 and below 90, such as 25.")


def _settle(filling: Tiled, sources: Layer, angle: float, result: Folder) -> None:
    seams = Seams(filling.extent, filling.tile)
    heights, tiles = np.full((2, seams.count), np.nan, np.float32), []
    for tile, rim in zip(seams.tiles, run_tasks(_rim_heights, seams.tiles, filling), strict=True):
        if rim is not None:
            heights[:, seams.rim(tile)] = rim
            tiles.append(tile)
    held, offered = no_debris(seams.count), no_debris(seams.count)
    pending, first = tiles, True
    while pending:
        items = [
            (tile, heights[:, seams.outer(tile)], None if first else offered[:, seams.rim(tile)]) for tile in pending
        ]
        edges = run_tasks(_visit, items, filling, sources, angle, result, label="Runout")
        for tile, (on_rim, in_frame) in zip(pending, edges, strict=True):
            outer = seams.outer(tile)
            held[:, seams.rim(tile)], offered[:, outer] = on_rim, np.maximum(offered[:, outer], in_frame)
        gains = offered > held
        pending, first = [tile for tile in tiles if gains[:, seams.rim(tile)].any()], False
    save_by_row(result, seams.tiles, set(tiles), lambda _: np.empty(0))  # which tiles hold data


def _rim_heights(tile: Window, filling: Tiled) -> np.ndarray | None:
    found = surface_of_tile(filling, tile)
    return None if found is None else np.array([heights.ravel()[frame_of(tile.shape).rim] for heights in found[0]])


def _visit(
    item: tuple[Window, np.ndarray, np.ndarray | None], filling: Tiled, sources: Layer, angle: float, result: Folder
) -> tuple[np.ndarray, np.ndarray]:
    """Spread a tile's own debris or, on later visits, what its rim is offered. Gives that on its rim and its frame."""
    tile, outer_heights, offered = item
    frame, work = frame_of(tile.shape), filling.folder / "debris"
    found = surface_of_tile(filling, tile)
    assert found is not None
    surface, known = found
    for heights, outer in zip(surface, outer_heights, strict=True):
        heights.ravel()[frame.outer] = outer
    if offered is None:
        is_source = np.pad(sources.read(tile) > 0, 1) & known
        changed = np.flatnonzero(is_source)
        debris = release(surface, changed)
    else:
        record = load(work, name_of(tile))
        is_source, debris = record["sources"], record["debris"]
        changed = frame.rim[(offered > debris[:, frame.rim]).any(axis=0)]
        debris[:, frame.rim] = np.maximum(debris[:, frame.rim], offered)
    spread(surface, debris, changed, filling.grid, angle)
    values = np.add(debris[SHARE].reshape(frame.shape) > 0, is_source, dtype=np.float32)
    values[~known] = np.nan
    save(work, name_of(tile), {"sources": is_source, "debris": debris})
    save(result, name_of(tile), {"values": values[INSIDE]})
    return debris[:, frame.rim], debris[:, frame.outer]


class _SavedTiles(Tiled):
    """The tiles that `_visit` has saved."""

    legend = LEGEND

    def _compute(self, tile: Window, given: np.ndarray) -> np.ndarray:
        return load(self.folder, name_of(tile))["values"]
