"""Route water over a DEM of any size. Workers pass over the tiles; between passes one process joins their rims.

1. Survey each tile's basins. Then flood the graph of their gates (`depressions`).
2. Fill each tile and find its directions. Tiles then trade distances across the flats on their rims,
   until none can improve (`directions`).
3. Drain each tile's flats, and find where its water leaves. Then pass the counts from rim to rim
   (`accumulation`).

The first and third steps follow Barnes's parallel priority-flood (2016) and flow accumulation (2017) in outline.

What is kept is each pixel's direction and each rim pixel's inflow. A tile's areas follow from those
in about the time it would take to unpack them. Every pass saves by tile, and so resumes by tile.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ecogeo_dask.factors.hydrology import accumulation, depressions, directions, passes
from ecogeo_dask.factors.hydrology.depressions import Saddles
from ecogeo_dask.factors.hydrology.frames import frame_of
from ecogeo_dask.factors.hydrology.layers import Catchment, FilledDem, Tiled
from ecogeo_dask.factors.hydrology.passes import computed, resumed, save_by_row, saved
from ecogeo_dask.factors.hydrology.seams import Seams
from ecogeo_dask.raster.folder import Folder
from ecogeo_dask.raster.grid import Grid, Window
from ecogeo_dask.raster.layer import Layer, blank
from ecogeo_dask.raster.store.array_files import Record, load, name_of, save

Levels = dict[Window, np.ndarray]  # of each gate, for the tiles that hold data or lie in a void


def route(dem: Layer, extent: Window, folder: Folder, tile: int) -> Catchment:
    """Return the catchment area of each pixel of `extent`, in m2.

    Water leaves at the edge, and at missing pixels that reach the edge. It crosses other missing pixels.
    `folder` must be this DEM's and this extent's alone. A routing finished there is reused whatever its tile size.
    """
    compute = partial(_route, dem, Seams(extent, tile), folder / f"work/{tile}")
    return Catchment(dem.grid, *passes.tiles_made_once(folder, extent, tile, compute))


def fill(dem: Layer, extent: Window, folder: Folder, tile: int) -> Tiled:
    """Return the DEM with each depression raised to the height at which it spills."""
    seams, work = Seams(extent, tile), folder / f"work/{tile}"
    levels, _ = _flood(dem, seams, work)
    save_by_row(work, seams.tiles, levels, levels.__getitem__)
    return FilledDem(dem.grid, extent, tile, work)


def _route(dem: Layer, seams: Seams, work: Folder, result: Folder) -> None:
    tiles, distances = _find_directions(dem, seams, work)
    onward, inflow = np.full(seams.count, -1), np.zeros(seams.count, np.int64)
    given = {tile: (distances[seams.rim(tile)], distances[seams.outer(tile)]) for tile in tiles}
    for tile, rim in resumed(_drain, given, work / "drained", work, result, label="Flow accumulation"):
        outer = seams.outer(tile)
        onward[seams.rim(tile)] = np.where(rim["exits"] >= 0, outer[rim["exits"]], -1)
        inflow[outer] += rim["outflow"]
    accumulation.pass_on(onward, inflow)
    save_by_row(result, seams.tiles, given, lambda tile: inflow[seams.rim(tile)])


def _find_directions(dem: Layer, seams: Seams, work: Folder) -> tuple[list[Window], np.ndarray]:
    """Return the tiles that water passes through, and each rim pixel's distance from the way out of its flat."""
    levels, heights = _flood(dem, seams, work)
    distances = np.zeros(seams.count, np.int32)
    given = {tile: (levels[tile], heights[seams.outer(tile)]) for tile in levels}
    for tile, rim in resumed(_direct, given, work / "directed", dem.grid, work, label="Flow directions"):
        distances[seams.rim(tile)] = rim["distances"]
    work.remove("basins")
    _settle_flats(seams, list(levels), heights, distances, work)
    return list(levels), distances


def _flood(dem: Layer, seams: Seams, work: Folder) -> tuple[Levels, np.ndarray]:
    """Return the level of every tile's gates, and the filled height of every rim pixel."""
    heights, gates = np.full(seams.count, -np.inf, np.float32), np.zeros(seams.count, np.uint32)
    numbers, saddles, empty, count = {}, [], [], 1
    tiles = {tile: False for tile in seams.tiles if tile.overlap(dem.extent).size}
    for tile, rim in resumed(_survey, tiles, work / "surveyed", dem, work, label="Depressions"):
        # A tile's gate 0 is the outside, which all share. Its others are numbered after the last tile's.
        added = int(rim["gates"].max()) if rim else 1
        numbers[tile] = number = np.r_[0, count : count + added].astype(np.uint32)
        count += added
        place = seams.rim(tile)
        if rim:
            heights[place], gates[place] = rim["heights"], number[rim["gates"]]
            saddles.append(Saddles(number[rim["first"]], number[rim["second"]], rim["height"]))
        else:  # a tile with no data is one basin
            gates[place] = number[1]
            empty.append(tile)
    saddles += [_across(*seams.pairs(tile), heights, gates) for tile in numbers]
    graph = Saddles(*map(np.concatenate, zip(Saddles.room_for(0), *saddles, strict=True)))
    del saddles
    levels, _, _ = depressions.flood(graph, count, np.zeros(1, int))
    filled = np.maximum(heights, levels[gates], out=heights)
    filled[filled == -np.inf] = np.nan
    outside = {tile for tile in empty if levels[numbers[tile][1]] == -np.inf}
    if in_voids := dict.fromkeys(sorted(set(empty) - outside), True):
        list(resumed(_survey, in_voids, work / "voids", dem, work, label="Voids"))
    return {tile: levels[numbers[tile]] for tile in sorted(numbers.keys() - outside)}, filled


def _across(inner: np.ndarray, outer: np.ndarray, heights: np.ndarray, gates: np.ndarray) -> Saddles:
    """Return the lowest saddle between each pair of gates that meet across one tile's edge."""
    first, second = gates[inner], gates[outer]
    mine = first > second  # the other tile lists the rest
    first, second, height = first[mine], second[mine], np.maximum(heights[inner[mine]], heights[outer[mine]])
    order = np.argsort(pair := first.astype(np.int64) << 32 | second)
    runs = np.flatnonzero(np.diff(pair[order], prepend=-1))
    return Saddles(first[order[runs]], second[order[runs]], np.minimum.reduceat(height[order], runs))


def _settle_flats(seams: Seams, tiles: list[Window], heights: np.ndarray, distances: np.ndarray, work: Folder) -> None:
    """Search a tile's flats again while its frame offers some rim pixel a shorter way out.

    Each distance is that of a real path and each round shortens one, so the rounds end, at the true
    distances. For the same reason they may resume from whatever each tile saved last.
    """

    def offers(tiles: set[Window]) -> Iterator[tuple[Window, tuple[np.ndarray, np.ndarray]]]:
        for tile in sorted(tiles):
            rim, (place, beside) = seams.rim(tile), frame_of(tile.shape).pairs
            outer, known = seams.outer(tile)[beside], distances[rim]
            shorter = (distances[outer] + 1 < known[place]) & (heights[outer] == heights[rim][place])
            if shorter.any():
                offered = known.copy()
                np.minimum.at(offered, place[shorter], distances[outer[shorter]] + 1)
                yield tile, (known, offered)

    for tile, rim in saved(work / "shortened", tiles):
        distances[seams.rim(tile)] = rim["distances"]
    with_flats = suspects = {tile for tile in tiles if distances[seams.rim(tile)].any()}
    while given := dict(offers(suspects)):
        for tile, rim in computed(_shorten, given, work / "shortened", work, label="Flats"):
            distances[seams.rim(tile)] = rim["distances"]
        suspects = with_flats & {other for tile in given for other in seams.beside(tile)}


def _survey(tile: Window, in_void: bool, dem: Layer, work: Folder) -> Record:
    """Save a tile's basins. Those of a tile with no data are needed only if it proves to lie in a void."""
    values = blank(tile) if in_void else dem.read(tile)
    if not (in_void or np.isfinite(values).any()):
        return {}
    bulk, rim = depressions.survey(values)
    save(work / "basins", name_of(tile), bulk)
    return rim


def _direct(tile: Window, given: tuple[np.ndarray, np.ndarray], grid: Grid, work: Folder) -> Record:
    frame, (levels, outer) = frame_of(tile.shape), given
    filled, voids = depressions.raised(load(work / "basins", name_of(tile)), levels)
    filled.ravel()[frame.outer] = outer
    ways, ties = directions.steepest(frame, filled, grid.dx, grid.dy)
    save(work / "slopes", name_of(tile), {"directions": ways, "voids": voids})
    save(work / "flats", name_of(tile), {"ties": ties})
    return {"distances": directions.measure_flats(frame, ties)[frame.rim]}


def _shorten(tile: Window, given: tuple[np.ndarray, np.ndarray], work: Folder) -> Record:
    ties = load(work / "flats", name_of(tile))["ties"]
    return {"distances": directions.shorten_flats(frame_of(tile.shape), ties, *given)}


def _drain(tile: Window, given: tuple[np.ndarray, np.ndarray], work: Folder, result: Folder) -> Record:
    frame, name = frame_of(tile.shape), name_of(tile)
    slopes = load(work / "slopes", name)
    ways = slopes["directions"]
    directions.drain_flats(frame, load(work / "flats", name)["ties"], given[0], given[1], ways)
    save(result / "directions", name, slopes)
    return accumulation.crossings(frame, ways)
