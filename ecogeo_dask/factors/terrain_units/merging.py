"""Merge the pieces of half-basins into slope units, given their table and the pairs of them that share an edge.

Only pieces that share an edge are ever joined, so a unit is in one piece. The rows of a table must be in the order
of their first pixels. That order breaks every tie, and joined rows keep it.
"""

import numpy as np

from ecogeo_dask.compute.jit import inline, kernel
from ecogeo_dask.factors.hydrology.frames import at, root_of
from ecogeo_dask.factors.terrain_units.pieces import COLUMNS, COUNT, EAST, FIRST, FLAT, NORTH, ONE, partings_of, unite
from ecogeo_dask.factors.terrain_units.scale import LEVELS
from ecogeo_dask.raster.store.array_files import Record

SLIVER, LARGEST = 0.5, 2.0  # in units of the area asked for
MOST_VARIANCE = 0.1  # of aspect, in a half-basin that is kept whole
_FLAT_WEIGHT = 2.0  # makes flat ground less like any slope than two opposite slopes are
_LEAST_DIFFERENCE = 1e-3  # so that the smallest is chosen of neighbours that are all alike


def half_basins(table: np.ndarray, pairs: np.ndarray, partings: np.ndarray, pixels: float) -> np.ndarray:
    """For each piece, the first piece of the coarsest half-basin around it that need not be split."""
    return _choose(table[:, :FIRST].copy(), pairs, partings, pixels)


def without_slivers(table: np.ndarray, pairs: np.ndarray, pixels: float) -> np.ndarray:
    """For each row, the first row of its unit once every sliver has joined the neighbour most like it."""
    return _absorb(table[:, :FIRST].copy(), pairs, SLIVER * pixels)


def grouped(table: np.ndarray, firsts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The table of the groups that `firsts` names by their first rows, and the new row of each old one."""
    leading = firsts == np.arange(len(firsts))
    rows, groups = (np.cumsum(leading, dtype=np.uint32) - 1)[firsts], table[leading]
    _combine(table, rows, leading, groups)
    return groups, rows


def gathered(parts: list[Record]) -> tuple[Record, list[np.ndarray]]:
    """One record of several, in the order of first pixels, and the new rows of each part. The parts are emptied.

    Two contacts of the same number become a pair, and the other contacts are kept.
    """
    ends = np.cumsum([len(part["table"]) for part in parts])
    table = np.concatenate([part.pop("table") for part in parts])
    order, rows = np.argsort(table[:, FIRST], kind="stable"), np.empty(len(table), np.uint32)
    rows[order] = np.arange(len(table))
    places, pairs, partings = np.split(rows, ends[:-1]), [], []
    for part, place in zip(parts, places, strict=True):
        part["contacts"][:, 1] = place[part["contacts"][:, 1]]
        if "pairs" in part:
            pairs.append(place.take(part.pop("pairs")))
            partings.append(part.pop("partings"))
    contacts = np.concatenate([part.pop("contacts") for part in parts])
    contacts = contacts.take(np.argsort(contacts[:, 0]), axis=0)
    twins = (np.flatnonzero(np.diff(contacts[:, 0]) == 0)[:, None] + (0, 1)).astype(np.uint32)
    return {
        "table": table.take(order, axis=0),
        "pairs": np.concatenate([*pairs, contacts[twins, 1].astype(np.uint32)]),
        "partings": np.concatenate([*partings, partings_of(contacts[:, 2:].copy(), twins)]),
        "contacts": np.delete(contacts, twins.ravel(), axis=0),
    }, places


@kernel
def _combine(table: np.ndarray, rows: np.ndarray, leading: np.ndarray, groups: np.ndarray) -> None:
    for row in range(len(table)):
        if not leading[row]:
            for column in range(FIRST):
                groups[rows[row], column] += table[row, column]
            for column in range(FIRST, COLUMNS):
                groups[rows[row], column] = min(groups[rows[row], column], table[row, column])


@inline
def _add(parents: np.ndarray, sums: np.ndarray, one: int, other: int) -> None:
    """Join two roots, and keep their sums in the row of the lower."""
    unite(parents, one, other)
    for column in range(FIRST):
        sums[min(one, other), column] += sums[max(one, other), column]


@inline
def _stays_whole(sums: np.ndarray, row: int, pixels: float) -> bool:
    count, east, north = sums[row, COUNT], float(sums[row, EAST]), float(sums[row, NORTH])
    one_way = east**2 + north**2 >= ((1 - MOST_VARIANCE) * ONE * count) ** 2
    return (count < SLIVER * pixels) | (one_way & (count <= LARGEST * pixels))


@kernel
def _choose(sums: np.ndarray, pairs: np.ndarray, partings: np.ndarray, pixels: float) -> np.ndarray:
    """Half-basins nest, so each level is made by joining those of the last. A coarser choice replaces a finer one."""
    parents, chosen = np.arange(len(sums), dtype=np.uint32), np.empty(len(sums), np.uint32)
    for level in range(LEVELS):
        for pair in np.flatnonzero(partings == level):
            one, other = root_of(parents, pairs[pair, 0]), root_of(parents, pairs[pair, 1])
            if one != other:
                _add(parents, sums, one, other)
        for piece in range(len(sums)):
            root = parents[piece] = parents[parents[piece]]
            chosen[piece] = root if (level == 0) | _stays_whole(sums, root, pixels) else chosen[piece]
    return chosen


@inline
def _cost(sums: np.ndarray, one: int, other: int) -> float:
    """Ward's criterion: how much joining two groups adds to the squared differences within groups."""
    m, n = 1 / sums[one, COUNT], 1 / sums[other, COUNT]
    east = (sums[one, EAST] * m - sums[other, EAST] * n) / ONE
    north = (sums[one, NORTH] * m - sums[other, NORTH] * n) / ONE
    flat = (sums[one, FLAT] * m - sums[other, FLAT] * n) * _FLAT_WEIGHT
    return (east**2 + north**2 + flat**2 + _LEAST_DIFFERENCE) / (m + n)


@kernel
def _absorb(sums: np.ndarray, pairs: np.ndarray, least: float) -> np.ndarray:
    """The smallest go first: each round takes the groups below a size, which then doubles.

    In a round each of them picks a neighbour. In their order they then join it, unless others have meanwhile made them
    large enough. One whose pick has just ceased to be a sliver picks again, or a row of slivers would make one
    long unit. Pairs that hold no sliver are dropped, and the rounds end when none is left.
    """
    parents, pairs, live = np.arange(len(sums), dtype=np.uint32), pairs.copy(), len(pairs)
    costs, picks = np.full(len(sums), np.inf), np.empty(len(sums), np.uint32)
    limit = min(2.0, least)
    while live:
        kept = 0
        for pair in range(live):
            one, other = root_of(parents, pairs[pair, 0]), root_of(parents, pairs[pair, 1])
            smaller = min(sums[one, COUNT], sums[other, COUNT])
            pairs[at(kept), 0], pairs[at(kept), 1] = one, other
            kept += (one != other) & (smaller < least)
            if (one != other) & (smaller < limit):
                cost = _cost(sums, min(one, other), max(one, other))
                for sliver, beside in (one, other), (other, one):
                    if (cost < costs[sliver]) | ((cost == costs[sliver]) & (beside < picks[sliver])):
                        costs[sliver], picks[sliver] = cost, beside
        live, small = kept, sums[:, COUNT] < least
        for sliver in np.flatnonzero(costs < np.inf):
            costs[sliver] = np.inf
            one, other = root_of(parents, sliver), root_of(parents, picks[sliver])
            outgrown = small[picks[sliver]] and sums[other, COUNT] >= least
            if one != other and sums[one, COUNT] < limit and not outgrown:
                _add(parents, sums, one, other)
        limit = min(2 * limit, least)
    for row in range(len(sums)):
        parents[row] = parents[parents[row]]
    return parents
