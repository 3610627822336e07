"""Finds the D8 flow directions of a filled tile, also across flats.

A pixel drains to the neighbour of steepest descent. With none lower, it is an outlet if it lies
beside a missing pixel, and otherwise *flat*. A flat pixel drains to a neighbour of the same height
that is one step nearer to a pixel that is not flat. Those distances are unique, so a tile gets them
from a breadth-first search and the distances on its rim, however the DEM was cut.

`ties` holds, for flat pixels only, a bit for each neighbour of the same height. Two flat pixels that
touch are of one height, or the higher would not be flat, so the search needs no heights at all.
"""

import math

import numpy as np

from ecogeo_dask.compute.jit import inline, kernel
from ecogeo_dask.factors.hydrology.frames import MISSING, OUTLET, SOUTH, Frame, around, at, lowest_bit

FAR = 2**31 - 2  # the distance of a flat pixel from which no way out is known yet


def steepest(frame: Frame, filled: np.ndarray, dx: float, dy: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the direction of each pixel that is not flat, and the `ties` of each flat pixel."""
    directions, ties = frame.new(np.uint8, MISSING), frame.new(np.uint8, 0)
    diagonal = math.hypot(dx, dy)  # drops are scaled up, never down, so that none rounds to zero
    _descend(filled, np.float32(diagonal / dx), np.float32(diagonal / dy), directions, ties)
    return directions, ties


def measure_flats(frame: Frame, ties: np.ndarray, known: np.ndarray | None = None) -> np.ndarray:
    """Return each flat pixel's distance from a way out, either in this tile or `known` at the rim."""
    shores, distances = frame.new(np.bool_, False), np.empty(frame.size, np.int32)
    framed = ties.copy()
    framed.ravel()[frame.outer] = 255  # for all that this tile knows, its frame is flat
    _find_shores(framed, shores, distances.reshape(frame.shape))
    starts = np.flatnonzero(shores) | 1 << 32
    if known is not None:
        starts = np.concatenate([starts, _starts_on_rim(frame, known)])
    _search(frame, ties, starts, distances)
    return distances


def shorten_flats(frame: Frame, ties: np.ndarray, known: np.ndarray, offered: np.ndarray) -> np.ndarray:
    """Return the rim's distances after some rim pixels are offered shorter ones. Only their flats are searched."""
    distances = np.empty(frame.size, np.int32)
    distances[frame.rim] = known
    _search(frame, ties, _starts_on_rim(frame, np.where(offered < known, offered, 0)), distances)
    return np.minimum(known, distances[frame.rim])


def drain_flats(frame: Frame, ties: np.ndarray, rim: np.ndarray, outer: np.ndarray, directions: np.ndarray) -> None:
    """Give the flat pixels their directions, from the final distances on the rim and in the frame."""
    distances = measure_flats(frame, ties, rim)
    distances[frame.outer] = outer
    _point_nearer(ties, distances.reshape(frame.shape), directions)


def _starts_on_rim(frame: Frame, distances: np.ndarray) -> np.ndarray:
    return np.sort((distances.astype(np.int64) << 32 | frame.rim)[distances > 0])


def _search(frame: Frame, ties: np.ndarray, starts: np.ndarray, distances: np.ndarray) -> None:
    _spread(starts, ties.ravel() != 0, frame.steps, np.empty(frame.size, np.uint32), distances)


@kernel
def _descend(
    filled: np.ndarray, per_dx: np.float32, per_dy: np.float32, directions: np.ndarray, ties: np.ndarray
) -> None:
    for row in range(filled.shape[0] - 2):
        north, middle, south = filled[row], filled[row + 1], filled[row + 2]
        ways, equals = directions[row + 1], ties[row + 1]
        for x in range(middle.size - 2):
            z, (e, s, w, n, se, sw, nw, ne) = middle[x + 1], around(north, middle, south, x)
            best = _steeper((np.float32(0), np.uint8(OUTLET)), (z - e) * per_dx, 0)
            best = _steeper(_steeper(_steeper(best, (z - s) * per_dy, 1), (z - w) * per_dx, 2), (z - n) * per_dy, 3)
            best = _steeper(_steeper(_steeper(_steeper(best, z - se, 4), z - sw, 5), z - nw, 6), z - ne, 7)
            ways[x + 1] = MISSING if np.isnan(z) else best[1]
            # No comparison with a missing height holds, so a pixel beside one is not flat.
            flat = (e >= z) & (s >= z) & (w >= z) & (n >= z) & (se >= z) & (sw >= z) & (nw >= z) & (ne >= z)
            equals[x + 1] = _equal_to((e, s, w, n, se, sw, nw, ne), z) if flat else 0


@inline
def _equal_to(neighbours: tuple, value: float) -> int:
    """Return a mask with a bit for each neighbour that has the value."""
    e, s, w, n, se, sw, nw, ne = neighbours
    sides = (e == value) | (s == value) << 1 | (w == value) << 2 | (n == value) << 3
    return sides | (se == value) << 4 | (sw == value) << 5 | (nw == value) << 6 | (ne == value) << 7


@inline
def _steeper(best: tuple[np.float32, np.uint8], drop: np.float32, way: int) -> tuple[np.float32, np.uint8]:
    return drop if drop > best[0] else best[0], np.uint8(way) if drop > best[0] else best[1]


@kernel
def _find_shores(ties: np.ndarray, shores: np.ndarray, distances: np.ndarray) -> None:
    """Mark the flat pixels that are tied to one that is not flat, and set the distances that a search begins with."""
    for row in range(ties.shape[0] - 2):
        north, middle, south, shore, out = ties[row], ties[row + 1], ties[row + 2], shores[row + 1], distances[row + 1]
        for x in range(middle.size - 2):
            if middle[x + 1]:
                shore[x + 1] = middle[x + 1] & _equal_to(around(north, middle, south, x), 0) != 0
        for x in range(middle.size):
            out[x] = FAR if middle[x] else 0


@kernel
def _spread(
    starts: np.ndarray, waiting: np.ndarray, steps: np.ndarray, queue: np.ndarray, distances: np.ndarray
) -> None:
    """Search the waiting pixels breadth first. A start joins the search at the distance in its high 32 bits."""
    head = tail = started = distance = 0
    width = steps[SOUTH]
    while head < tail or started < starts.size:
        distance = distance + 1 if head < tail else starts[started] >> 32
        while started < starts.size and starts[started] >> 32 == distance:
            pixel = at(starts[started])
            queue[at(tail)] = pixel
            tail += waiting[pixel]
            waiting[pixel] = False
            started += 1
        end = tail
        for place in range(head, end):
            here = np.int64(queue[at(place)])
            distances[at(here)] = distance
            above, below = here - width, here + width
            fresh = waiting[at(here + 1)] | waiting[at(below)] << 1 | waiting[at(here - 1)] << 2
            fresh |= waiting[at(above)] << 3 | waiting[at(below + 1)] << 4 | waiting[at(below - 1)] << 5
            fresh |= waiting[at(above - 1)] << 6 | waiting[at(above + 1)] << 7
            while fresh:
                pixel = at(here + steps[at(lowest_bit(fresh))])
                queue[at(tail)], waiting[pixel] = pixel, False
                tail += 1
                fresh &= fresh - 1
        head = end


@kernel
def _point_nearer(ties: np.ndarray, distances: np.ndarray, directions: np.ndarray) -> None:
    for row in range(ties.shape[0] - 2):
        north, middle, south = distances[row], distances[row + 1], distances[row + 2]
        tied, ways = ties[row + 1], directions[row + 1]
        for x in range(middle.size - 2):
            if tied[x + 1]:
                nearer = np.uint8(tied[x + 1] & _equal_to(around(north, middle, south, x), np.int32(middle[x + 1] - 1)))
                ways[x + 1] = lowest_bit(nearer) if nearer else ways[x + 1]
