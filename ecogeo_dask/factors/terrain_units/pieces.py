"""Cut a tile into the pieces of slope units: connected pixels of one finest half-basin, or of one flat square.

All later steps work on a table with a row for each piece. Its columns are whole numbers that are combined by
sum or by minimum, so a unit's row does not depend on how the tiles cut it.
"""

import math

import numpy as np

from ecogeo_dask.compute.jit import inline, kernel
from ecogeo_dask.factors.hydrology.frames import INSIDE, Frame, at, frame_of, root_of
from ecogeo_dask.factors.terrain.derivatives import Aspect, Gradient
from ecogeo_dask.factors.terrain_units import half_basins
from ecogeo_dask.factors.terrain_units.half_basins import FLAT_GROUND, SHIFT, Network
from ecogeo_dask.factors.terrain_units.scale import UnitScale
from ecogeo_dask.raster.grid import Window
from ecogeo_dask.raster.layer import ArrayLayer, Layer
from ecogeo_dask.raster.store.array_files import Record

# Sums: pixels, the two parts of their aspects, and flat pixels. Minima: the first pixel's number and the other three
# bounds, of which RIGHT and BOTTOM are negated.
COUNT, EAST, NORTH, FLAT, FIRST, LEFT, RIGHT, BOTTOM = range(8)
COLUMNS = 8
ONE = 1024  # the length of a pixel's aspect, as a vector
FLAT_GRADIENT = np.float32(math.tan(math.radians(2)))

Exits = tuple[np.ndarray, np.ndarray]  # the numbers of the pixels that drain out of a tile, and their keys

_BEARINGS = np.radians(np.arange(361) + 0.5)
_FACING = np.rint(ONE * np.c_[np.sin(_BEARINGS), np.cos(_BEARINGS)]).astype(np.int64)  # by whole degrees
_RECENT = 2**14  # pairs of neighbours that are remembered, so that few are listed twice


def cut(
    tile: Window, streams: Network, exits: Exits, dem: Layer, wanted: np.ndarray, scale: UnitScale
) -> tuple[np.ndarray, Record]:
    """Each pixel's piece, from 1, with 0 for none; and the pieces' table, keys, pairs of neighbours and contacts."""
    frame, held = frame_of(tile.shape), tile.pad(1).overlap(dem.extent)
    heights = ArrayLayer(dem.read(held), dem.grid, held=held)
    labels = half_basins.finest(streams).reshape(frame.shape)
    labels.ravel()[frame.outer] = 0
    rows, columns = _squares(tile, scale)
    _set_apart(Gradient(heights).read(tile), wanted, rows - rows[0], columns - columns[0], labels)
    pieces = np.empty(frame.shape, np.uint32)
    starts = _connect(labels.ravel(), frame.shape[1], pieces.ravel())
    table, flat = np.zeros((len(starts), COLUMNS), np.int64), labels.ravel()[starts] < 0
    _tabulate(pieces, Aspect(heights).read(tile), _FACING, tile.top, tile.left, table)
    table[:, FIRST], table[flat, EAST:FLAT], table[flat, FLAT] = scale.number_in(tile, starts), 0, table[flat, COUNT]
    keys = half_basins.keys_of(tile, streams, starts, scale)
    half_basins.resolve(keys, *exits)
    row, column = np.divmod(starts[flat], frame.shape[1])
    keys[flat] = (scale.number(rows[row - 1], columns[column - 1]) << SHIFT | FLAT_GROUND)[:, None]
    pairs = _neighbours(pieces.ravel(), frame.shape[1])
    return pieces[INSIDE], {
        "table": table,
        "keys": keys,
        "pairs": pairs,
        "contacts": _contacts(tile, frame, pieces, scale),
    }


def deal(tile: Window, found: Record, scale: UnitScale) -> tuple[np.ndarray, np.ndarray, list[Record]]:
    """The blocks that a tile's pieces go to, each piece's place in that list, and each block's part of the record.

    Two neighbours in different blocks get a contact in place of their pair. A contact takes its piece's keys along.
    """
    table, keys, pairs = found["table"], found["keys"], found["pairs"]
    numbers = scale.block(keys[:, -1] >> SHIFT)
    blocks = np.unique(numbers[np.diff(numbers, prepend=-1) != 0])
    owners, partings = np.searchsorted(blocks, numbers).astype(np.uint32), partings_of(keys, pairs)
    one, other = owners.take(pairs).T
    parted = pairs[one != other]
    # A tile has under two pairs a pixel, so its pixels can number them: below 0, unlike the contacts between tiles.
    down, across = np.divmod(np.arange(len(parted)) // 2, tile.shape[1])
    names = ~(2 * scale.number(tile.top + down, tile.left + across) + np.arange(len(parted)) % 2)
    contacts = np.concatenate([found["contacts"], np.c_[names, parted[:, 0]], np.c_[names, parted[:, 1]]])
    rows, parts = np.empty(len(table), np.uint32), []
    for owner in range(len(blocks)):
        mine, within = np.flatnonzero(owners == owner), np.flatnonzero((one == owner) & (other == owner))
        rows[mine] = np.arange(len(mine))
        names, touching = contacts[owners[contacts[:, 1]] == owner].T
        parts.append(
            {
                "table": table.take(mine, axis=0),
                "pairs": rows.take(pairs.take(within, axis=0)),
                "partings": partings[within],
                "contacts": np.c_[names, rows[touching], keys[touching]],
            }
        )
    return blocks, owners, parts


@kernel
def partings_of(keys: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """At how many levels the two rows of each pair lie in different half-basins."""
    partings = np.zeros(len(pairs), np.uint8)
    for pair in range(len(pairs)):
        for level in range(keys.shape[1]):
            partings[pair] += keys[pairs[pair, 0], level] != keys[pairs[pair, 1], level]
    return partings


def _squares(tile: Window, scale: UnitScale) -> tuple[np.ndarray, np.ndarray]:
    """For each row and each column of the tile, the first one of its square of flat ground."""
    rows, columns = np.arange(tile.top, tile.bottom), np.arange(tile.left, tile.right)
    return rows - (rows - scale.extent.top) % scale.side, columns - (columns - scale.extent.left) % scale.side


def _contacts(tile: Window, frame: Frame, pieces: np.ndarray, scale: UnitScale) -> np.ndarray:
    """A row for each pixel's edge on the tile's border: a number that the tile beyond gives it too, and the piece."""
    rim, outer = frame.rim[frame.pairs[0]], frame.outer[frame.pairs[1]]
    upright = abs(rim - outer) == 1
    kept = (upright | (abs(rim - outer) == frame.shape[1])) & (pieces.ravel()[rim] > 0)
    edges = 2 * scale.number_in(tile, np.minimum(rim, outer)[kept]) + upright[kept]
    return np.c_[edges, pieces.ravel()[rim[kept]] - 1]


@kernel
def _set_apart(
    gradient: np.ndarray, wanted: np.ndarray, rows: np.ndarray, columns: np.ndarray, labels: np.ndarray
) -> None:
    """Label missing pixels 0, and flat ones below 0, so that squares which share an edge differ."""
    for row in range(gradient.shape[0]):
        steepness, kept, out = gradient[row], wanted[row], labels[row + 1]
        for x in range(steepness.size):
            label = -1 - rows[row] - columns[x] if steepness[x] < FLAT_GRADIENT else out[x + 1]
            out[x + 1] = label if kept[x] & (steepness[x] >= 0) else 0


@inline
def unite(parents: np.ndarray, first: int, second: int) -> None:
    """Join two sets under the lower of their roots."""
    one, other = root_of(parents, first), root_of(parents, second)
    parents[max(one, other)] = min(one, other)


@kernel
def _connect(labels: np.ndarray, width: int, pieces: np.ndarray) -> np.ndarray:
    """Number the pieces in the order of their first pixels, and give those pixels.

    Runs of one label along a row are numbered first, and joined where one begins to lie below another.
    """
    starts, joins = np.empty(labels.size + 1, np.uint32), np.empty(labels.size + 1, np.uint32)
    run = joined = 0
    pieces[:width] = 0
    for pixel in range(width, labels.size):
        label = labels[at(pixel)]
        fresh = label != labels[at(pixel - 1)]
        starts[at(run + 1)], joins[at(joined)] = pixel, pixel
        run += fresh
        pieces[at(pixel)] = run
        joined += (label != 0) & (label == labels[at(pixel - width)]) & (fresh | (label != labels[pixel - width - 1]))
    parents = np.arange(run + 1, dtype=np.uint32)
    for pixel in joins[:joined]:
        unite(parents, pieces[pixel], pieces[at(pixel - width)])
    count = 0
    for each in range(1, run + 1):  # a parent comes before its children, so it already holds its piece's number
        if parents[each] != each:
            parents[each] = parents[parents[each]]
        elif labels[starts[each]]:
            starts[count] = starts[each]
            count += 1
            parents[each] = count
        else:
            parents[each] = 0
    for pixel in range(pieces.size):
        pieces[pixel] = parents[pieces[pixel]]
    return starts[:count].astype(np.int64)


@kernel
def _tabulate(
    pieces: np.ndarray, aspect: np.ndarray, facing: np.ndarray, top: int, left: int, table: np.ndarray
) -> None:
    table[:, FIRST:] = np.iinfo(np.int64).max
    for row in range(aspect.shape[0]):
        line, bearings = pieces[row + 1], aspect[row]
        for x in range(bearings.size):
            if line[x + 1]:
                piece, degree = at(line[x + 1] - 1), at(bearings[x] if bearings[x] > 0 else 0)
                table[piece, COUNT] += 1
                table[piece, EAST] += facing[degree, 0]
                table[piece, NORTH] += facing[degree, 1]
                table[piece, LEFT] = min(table[piece, LEFT], left + x)
                table[piece, RIGHT] = min(table[piece, RIGHT], -(left + x + 1))
                table[piece, BOTTOM] = -(top + row + 1)


@kernel
def _neighbours(pieces: np.ndarray, width: int) -> np.ndarray:
    """Pairs of rows of the table whose pieces share an edge. Some pairs come more than once."""
    pairs, recent, count = np.empty((2 * pieces.size, 2), np.uint32), np.zeros(_RECENT, np.int64), 0
    places = np.empty(width, np.uint32)
    for start in range(width, pieces.size - width, width):
        for back, along in (1, width), (width, 1):
            found = 0
            for pixel in range(start + 1, start + width - 1):
                here, there = pieces[at(pixel)], pieces[at(pixel - back)]
                same = (here == pieces[at(pixel - along)]) & (there == pieces[at(pixel - back - along)])
                places[at(found)] = pixel
                found += (here != there) & (here != 0) & (there != 0) & ~same
            for pixel in places[:found]:
                here, there = pieces[pixel], pieces[at(pixel - back)]
                low, high = np.int64(min(here, there)), np.int64(max(here, there))
                slot, pair = at((low * 37 + high) & (_RECENT - 1)), low << 32 | high
                pairs[at(count), 0], pairs[at(count), 1] = low - 1, high - 1
                count += recent[slot] != pair
                recent[slot] = pair
    return pairs[:count].copy()
