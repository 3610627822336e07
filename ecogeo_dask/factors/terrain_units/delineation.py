"""Draw slope units on a routed DEM of any size. Workers do the passes; the client holds the rims and the units.

1. Count each tile's catchments, so that tiles learn the streams in their frames.
2. Trace the water that enters each tile. The client follows the `half_basins` from tile to tile.
3. Cut each tile into `pieces`, and deal them out to blocks. A piece goes to the block in which its coarsest
   half-basin ends, so the borders between blocks follow divides, and do not depend on the tiles.
4. Make each block's units from its pieces (`merging`). The client joins the slivers that had no neighbour in their
   own block, and numbers the units in the order of their first pixels.
5. Give each tile the numbers of its pieces.

Only the first three passes handle pixels. Every pass saves its work by tile or block, and resumes there.
"""

from collections import defaultdict
from functools import partial
from itertools import groupby

import numpy as np

from ecogeo_dask.factors.hydrology import accumulation
from ecogeo_dask.factors.hydrology.frames import INSIDE, MISSING, frame_of
from ecogeo_dask.factors.hydrology.layers import Catchment
from ecogeo_dask.factors.hydrology.passes import finished_tiles, resumed, save_by_row, tiles_made_once
from ecogeo_dask.factors.hydrology.seams import Seams
from ecogeo_dask.factors.terrain_units import half_basins, merging, pieces
from ecogeo_dask.factors.terrain_units.numbers import UnitNumbers
from ecogeo_dask.factors.terrain_units.pieces import BOTTOM, COLUMNS, COUNT, FIRST, LEFT, RIGHT, Exits
from ecogeo_dask.factors.terrain_units.scale import LEVELS, UnitScale, check_count
from ecogeo_dask.raster.folder import Folder
from ecogeo_dask.raster.grid import Grid, Window
from ecogeo_dask.raster.layer import Layer
from ecogeo_dask.raster.store.array_files import Record, load, name_of, save

Framed = tuple[np.ndarray, np.ndarray]  # the directions and the catchments in a tile's frame


def delineate(dem: Layer, routed: Catchment, folder: Folder, area: float, inside: Layer | None = None) -> UnitNumbers:
    """Slope units of about `area` m2, on the tiles and the extent of `routed`, which is `routing.route` of the DEM.

    Pixels that are missing from `inside` belong to no unit. `folder` must be for these arguments alone. Units that
    were finished there are reused whatever their tile size.
    """
    scale = UnitScale.of(area, dem.grid, routed.extent)
    compute = partial(_delineate, dem, routed, inside, scale, folder / f"work/{routed.tile}")
    return UnitNumbers(dem.grid, *tiles_made_once(folder, routed.extent, routed.tile, compute))


def finished_units(grid: Grid, folder: Folder) -> UnitNumbers | None:
    """The units that `delineate` has left in a folder, if any. They are found without opening the DEM."""
    return UnitNumbers(grid, *found) if (found := finished_tiles(folder)) else None


def _delineate(
    dem: Layer, routed: Catchment, inside: Layer | None, scale: UnitScale, work: Folder, result: Folder
) -> None:
    frames = _frames(routed, work)
    exits = _exits(dict(resumed(_trace, frames, work / "traced", scale, work, label="Half-basins")))
    cut = dict(
        resumed(
            _cut,
            {tile: (frames[tile], exits[tile]) for tile in frames},
            work / "cut",
            dem,
            inside,
            scale,
            work,
            result,
            label="Pieces of slopes",
        )
    )
    del frames, exits
    tiles = {tile: cut[tile]["blocks"] for tile in sorted(cut) if cut[tile]}
    blocks = defaultdict(list)
    for tile, held in tiles.items():
        for block in held:
            blocks[_as_window(block)].append(tile)
    numbers = _number(dict(resumed(_merge, blocks, work / "merged", scale, work, label="Slope units")), scale, result)
    given = {tile: {block: numbers[block] for block in map(_as_window, held)} for tile, held in tiles.items()}
    list(resumed(_name_pieces, given, work / "named", work, result, label="Unit numbers"))
    save_by_row(result, routed.extent.tiles(routed.tile), tiles, tiles.__getitem__)


def _as_window(block: int) -> Window:
    """Passes know their tasks by the corner of a window, so a block goes by one that holds its number."""
    return Window(int(block), 0, int(block), 0)


def _frames(routed: Catchment, work: Folder) -> dict[Window, Framed]:
    """The frame of each tile that water passes through."""
    seams, inflows = Seams(routed.extent, routed.tile), dict[Window, np.ndarray]()
    for top, row in groupby(seams.tiles, lambda tile: tile.top):
        stored = load(routed.folder / "rows", str(top))
        inflows |= {tile: stored[name_of(tile)] for tile in row if name_of(tile) in stored}
    ways, counts = np.full(seams.count, MISSING, np.uint8), np.zeros(seams.count, np.float32)
    for tile, rim in resumed(_count, inflows, work / "counted", routed.folder, work, label="Streams"):
        place = seams.rim(tile)
        ways[place], counts[place] = rim["directions"], rim["counts"]
    return {tile: (ways[outer := seams.outer(tile)], counts[outer]) for tile in inflows}


def _exits(traced: dict[Window, Record]) -> dict[Window, Exits]:
    """For each tile, the numbers of the pixels at which water leaves it, and their keys."""
    pixels = np.concatenate([np.empty(0, np.int64), *(record.pop("entering") for record in traced.values())])
    keys = np.concatenate([np.empty((0, LEVELS), np.int64), *(record.pop("keys") for record in traced.values())])
    order = np.argsort(pixels)
    pixels, keys = pixels[order], keys[order]
    half_basins.resolve(keys, pixels, keys)
    return {tile: (rim["leaving"], keys[np.searchsorted(pixels, rim["leaving"])]) for tile, rim in traced.items()}


def _number(blocks: dict[Window, Record], scale: UnitScale, result: Folder) -> dict[Window, np.ndarray]:
    """The final number of each block's units. What is known of every unit is saved."""
    check_count(sum(len(block["table"]) for block in blocks.values()))
    nothing = {"table": np.empty((0, COLUMNS), np.int64), "contacts": np.empty((0, 2), np.int64)}
    whole, places = merging.gathered([*blocks.values()] or [nothing])
    table, pairs = whole.pop("table"), whole["pairs"]
    table, rows = merging.grouped(table, merging.without_slivers(table, pairs, scale.pixels))
    top, column = scale.place(table[:, FIRST])
    windows = np.stack([top, table[:, LEFT], -table[:, BOTTOM], -table[:, RIGHT]], axis=1, dtype=np.int32)
    save(
        result, "units", {"counts": table[:, COUNT], "points": np.c_[top, column].astype(np.int32), "windows": windows}
    )
    return {block: rows[place] + 1 for block, place in zip(blocks, places, strict=False)}


def _count(tile: Window, inflow: np.ndarray, routing: Folder, work: Folder) -> Record:
    frame, ways = frame_of(tile.shape), load(routing / "directions", name_of(tile))["directions"]
    counts = frame.new(np.float32, 0)
    counts[INSIDE] = accumulation.catchment(frame, ways, inflow, 1.0)
    save(work / "streams", name_of(tile), {"directions": ways, "counts": counts})
    return {"directions": ways.ravel()[frame.rim], "counts": counts.ravel()[frame.rim]}


def _streams(tile: Window, outer: Framed, scale: UnitScale, work: Folder) -> half_basins.Network:
    frame, (ways, counts) = frame_of(tile.shape), load(work / "streams", name_of(tile)).values()
    ways.ravel()[frame.outer], counts.ravel()[frame.outer] = outer
    return half_basins.network(frame, ways, counts, scale.thresholds)


def _trace(tile: Window, outer: Framed, scale: UnitScale, work: Folder) -> Record:
    frame, streams = frame_of(tile.shape), _streams(tile, outer, scale, work)
    entering, leaving = half_basins.entering_and_leaving(frame, streams.directions)
    keys = half_basins.keys_of(tile, streams, entering, scale)
    return {"entering": scale.number_in(tile, entering), "keys": keys, "leaving": scale.number_in(tile, leaving)}


def _cut(
    tile: Window,
    given: tuple[Framed, Exits],
    dem: Layer,
    inside: Layer | None,
    scale: UnitScale,
    work: Folder,
    result: Folder,
) -> Record:
    wanted, name = np.ones(tile.shape, np.bool_) if inside is None else ~np.isnan(inside.read(tile)), name_of(tile)
    if not (wanted.any() and tile.overlap(dem.extent).size):
        return {}
    raster, found = pieces.cut(tile, _streams(tile, given[0], scale, work), given[1], dem, wanted, scale)
    blocks, owners, parts = pieces.deal(tile, found, scale)
    save(result / "pieces", name, {"pieces": raster})
    save(work / "owners", name, {"owners": owners})
    for block, part in zip(blocks, parts, strict=True):
        save(work / "dealt", f"{name}_{block}", part)
    return {"blocks": blocks}


def _merge(block: Window, tiles: list[Window], scale: UnitScale, work: Folder) -> Record:
    whole, places = merging.gathered([load(work / "dealt", f"{name_of(tile)}_{block.top}") for tile in tiles])
    table, pairs, contacts = whole.pop("table"), whole["pairs"], whole["contacts"]
    table, halves = merging.grouped(table, merging.half_basins(table, pairs, whole["partings"], scale.pixels))
    table, units = merging.grouped(table, merging.without_slivers(table, halves.take(pairs), scale.pixels))
    units = units[halves]
    save(work / "units", name_of(block), {name_of(tile): units[rows] for tile, rows in zip(tiles, places, strict=True)})
    return {"table": table, "contacts": np.c_[contacts[:, 0], units[contacts[:, 1]]]}


def _name_pieces(tile: Window, blocks: dict[Window, np.ndarray], work: Folder, result: Folder) -> Record:
    name = name_of(tile)
    owners = load(work / "owners", name)["owners"]
    numbers = np.full(len(owners) + 1, np.nan, np.float32)
    for owner, (block, final) in enumerate(blocks.items()):
        numbers[1:][owners == owner] = final[load(work / "units", name_of(block), [name])[name]]
    save(result / "numbers", name, {"numbers": numbers})
    return {}
