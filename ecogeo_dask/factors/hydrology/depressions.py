"""Fill depressions on a graph of basins, with no priority queue over pixels.

Order the pixels by height, then by raster position. Each leads to some lower neighbour, and so to a
pit; the pixels of one pit are a *basin*. As water rises, two basins first join at a *saddle*: a pixel
whose lower neighbours fall into groups that do not touch. At any other pixel they are joined already.
So the few saddles are all the edges that the graph needs, and a pixel's filled height is the higher
of its own and its basin's level: the least height at which that basin is joined to the outside.

A tile cannot know the level of a basin on its rim, a *gate*. It reduces its graph to a forest
between its gates, and ties each other basin to one gate. The forests of all tiles, joined across the
tile edges, are solved by the same routine. Basin and gate 0 is the outside, beyond the DEM's edge.

Missing pixels are ground of height minus infinity. Those that reach the outside keep that level, and
are outlets. The others, the *voids*, fill like any depression, so water crosses them as it does a lake.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from ecogeo_dask.compute.jit import kernel
from ecogeo_dask.factors.hydrology.frames import NEIGHBOURS, around, at, ends_of_paths, frame_of, lowest_bit, root_of
from ecogeo_dask.raster.layer import frozen
from ecogeo_dask.raster.store.array_files import Record

_PREFERRED = (3, 6, 7, 1, 4, 5, 2, 0)  # other rows first: a step within the row stalls `ends_of_paths`


class Saddles(NamedTuple):
    """The edges of a graph: nodes `first` and `second` are joined once water stands at `height`."""

    first: np.ndarray
    second: np.ndarray
    height: np.ndarray

    @classmethod
    def room_for(cls, count: int) -> "Saddles":
        return cls(np.empty(count, np.uint32), np.empty(count, np.uint32), np.empty(count, np.float32))

    def cut(self, count: int) -> "Saddles":
        return Saddles(*(part[:count].copy() for part in self))


def survey(values: np.ndarray) -> tuple[Record, Record]:
    """Find a tile's basins. Return what `raised` needs, and the rim's heights, gates and the forest between them."""
    frame = frame_of(values.shape)
    heights, lower = frame.new(np.float32, np.inf), frame.new(np.uint8, 0)
    _find_lower(frozen(values), heights, lower)
    ways, others = _lower_groups()
    basins = ends_of_paths(lower, frame.steps[ways])
    saddles = Saddles.room_for(3 * values.size)  # the most there can be; untouched pages cost nothing
    count = _number_basins(heights.ravel(), lower.ravel(), basins)
    found = _find_saddles(heights.ravel(), lower.ravel(), basins, others, frame.steps, *saddles)
    gates = np.union1d(np.zeros(1, np.uint32), basins[frame.rim])
    spill, gate, forest = flood(saddles.cut(found), count, gates)
    bulk = {"heights": heights, "basins": basins, "spill": spill, "gate": gate}
    return bulk, {"heights": heights.ravel()[frame.rim], "gates": gate[basins[frame.rim]], **forest._asdict()}


def flood(saddles: Saddles, count: int, gates: np.ndarray) -> tuple[np.ndarray, np.ndarray, Saddles]:
    """Return the height at which each of `count` nodes first joins a gate, that gate, and the forest of the gates."""
    spill, gate = np.full(count, -np.inf, np.float32), np.full(count, -1, np.int32)
    gate[gates] = np.arange(len(gates))
    forest = Saddles.room_for(len(gates))
    lakes, seas = np.arange(count, dtype=np.uint32), np.arange(len(gates), dtype=np.uint32)
    found = _join(np.argsort(saddles.height), *saddles, lakes, seas, spill, gate, *forest)
    return spill, gate, forest.cut(found)


def raised(bulk: Record, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the filled heights of a surveyed tile, given its gates' levels, and the flat indices of its voids.

    Missing pixels that reach the outside are NaN. The frame is left to set.
    """
    heights, voids = bulk["heights"], np.empty(bulk["heights"].size, np.bool_)
    _raise(heights.ravel(), bulk["basins"], np.maximum(bulk["spill"], levels[bulk["gate"]]), voids)
    return heights, np.flatnonzero(voids).astype(np.uint32)


@cache
def _lower_groups() -> tuple[np.ndarray, np.ndarray]:
    """Tabulate, for each bit mask of lower neighbours, the way down and one neighbour from each other group."""
    touching = [0] * 8
    for (j, one), (k, other) in product(enumerate(NEIGHBOURS), repeat=2):
        touching[j] |= (abs(one[0] - other[0]) <= 1 and abs(one[1] - other[1]) <= 1) << k
    ways, others = np.full(256, 8), np.zeros(256, np.uint8)
    for mask in range(1, 256):
        left, leaders = mask, []
        while left:
            leaders.append(next(k for k in _PREFERRED if left >> k & 1))
            group = [leaders[-1]]
            for member in group:
                group += [k for k in range(8) if (left & touching[member]) >> k & 1]
                left &= ~touching[member]
        ways[mask], others[mask] = leaders[0], sum(1 << k for k in leaders[1:])
    return ways, others


@kernel
def _find_lower(values: np.ndarray, heights: np.ndarray, lower: np.ndarray) -> None:
    """Copy the heights, missing ones as the lowest of all, and set a bit for each lower neighbour."""
    for row in range(values.shape[0]):
        given, out = values[row], heights[row + 1]
        for x in range(given.size):
            # Adding zero turns -0 into 0, lest the sign of a lake at sea level depend on the tiling.
            out[x + 1] = given[x] + np.float32(0) if np.isfinite(given[x]) else np.float32(-np.inf)
    for row in range(values.shape[0]):
        north, middle, south, out = heights[row], heights[row + 1], heights[row + 2], lower[row + 1]
        for x in range(values.shape[1]):
            z, (e, s, w, n, se, sw, nw, ne) = middle[x + 1], around(north, middle, south, x)
            later = (e < z) | (s < z) << 1 | (se < z) << 4 | (sw < z) << 5
            out[x + 1] = later | (w <= z) << 2 | (n <= z) << 3 | (nw <= z) << 6 | (ne <= z) << 7


@kernel
def _number_basins(heights: np.ndarray, lower: np.ndarray, basins: np.ndarray) -> int:
    """Replace the index of each pixel's pit by the pit's number, and return how many numbers there are."""
    count = 1
    for pixel in range(basins.size):
        if lower[pixel] == 0:
            in_tile = heights[pixel] < np.inf  # only the frame is infinitely high
            basins[pixel] = count * in_tile
            count += in_tile
    for pixel in range(basins.size):
        basins[pixel] = basins[basins[pixel] if lower[pixel] else at(pixel)]
    return count


@kernel
def _find_saddles(
    heights: np.ndarray,
    lower: np.ndarray,
    basins: np.ndarray,
    others: np.ndarray,
    steps: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    height: np.ndarray,
) -> int:
    # The saddle pixels are first listed, without a branch, at the far end of `first`.
    start = first.size
    for pixel in range(lower.size):
        first[at(start - 1)] = pixel
        start -= others[lower[pixel]] != 0
    found = 0
    for pixel in first[start:]:
        mask = others[lower[pixel]]
        while mask:
            other = basins[at(pixel + steps[lowest_bit(mask)])]
            first[at(found)], second[at(found)], height[at(found)] = basins[pixel], other, heights[pixel]
            found += other != basins[pixel]
            mask &= mask - np.uint8(1)
    return found


@kernel
def _join(
    order: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    height: np.ndarray,
    lakes: np.ndarray,
    seas: np.ndarray,
    spill: np.ndarray,
    gate: np.ndarray,
    forest_first: np.ndarray,
    forest_second: np.ndarray,
    forest_height: np.ndarray,
) -> int:
    """Join nodes by Kruskal's method. Those with no gate form `lakes` until they spill, and gates form `seas`."""
    found = 0
    for edge in order:
        one, other = root_of(lakes, first[at(edge)]), root_of(lakes, second[at(edge)])
        if gate[one] > gate[other]:
            one, other = other, one
        if gate[other] < 0:
            lakes[max(one, other)] = min(one, other)
        elif gate[one] < 0:
            gate[one], spill[one] = gate[other], height[at(edge)]
        else:
            one, other = root_of(seas, gate[one]), root_of(seas, gate[other])
            if one != other:
                seas[max(one, other)] = min(one, other)
                forest_first[found], forest_second[found], forest_height[found] = one, other, height[at(edge)]
                found += 1
    for node in range(lakes.size):  # a node's parent comes before it
        gate[node], spill[node] = gate[lakes[node]], spill[lakes[node]]
    return found


@kernel
def _raise(heights: np.ndarray, basins: np.ndarray, levels: np.ndarray, voids: np.ndarray) -> None:
    for pixel in range(heights.size):
        height, level = heights[pixel], levels[basins[pixel]]
        filled = max(height, level)
        voids[pixel] = (height == -np.inf) & (level > height)
        heights[pixel] = filled if filled > -np.inf else np.float32(np.nan)
