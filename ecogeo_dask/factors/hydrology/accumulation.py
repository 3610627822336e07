"""Flow accumulation: counts the pixels that drain through each pixel, within a tile and then between tiles.

Counts are 64-bit integers, so they are exact and their order of addition does not matter.
"""

import numpy as np

from ecogeo_dask.compute.jit import inline, kernel
from ecogeo_dask.factors.hydrology.frames import INSIDE, MISSING, SOUTH, Frame, around, at, ends_of_paths
from ecogeo_dask.raster.store.array_files import Record

_BAND = 8  # rows that are released together: enough for a long queue, few enough for the cache


def crossings(frame: Frame, directions: np.ndarray) -> Record:
    """Find where each rim pixel's water enters the frame (-1 if nowhere), and how many pixels drain to each place."""
    ends = ends_of_paths(directions, frame.steps)
    counts = np.zeros(frame.size, np.uint32)
    _tally(ends, counts)
    place = np.searchsorted(frame.outer, ends[frame.rim])
    exits = np.where(frame.outer[place] == ends[frame.rim], place, -1)
    return {"exits": exits.astype(np.int32), "outflow": counts[frame.outer] - 1}


def pass_on(onward: np.ndarray, inflow: np.ndarray) -> None:
    """Add each node's inflow to all the nodes downstream. Those whose `onward` is -1 pass nothing on."""
    _cascade(onward, np.zeros(len(onward), np.int32), inflow)


def catchment(frame: Frame, directions: np.ndarray, inflow: np.ndarray, pixel_area: float) -> np.ndarray:
    """Return the area that drains through each pixel of a tile, given the count that enters at each rim pixel."""
    state, areas = frame.new(np.int64, 15), np.empty(directions[INSIDE].shape, np.float32)
    _count_donors(directions, state)
    state.ravel()[frame.rim] += inflow << 4
    _accumulate(directions.ravel(), frame.steps, state.ravel(), np.empty(frame.size, np.uint32))
    _to_areas(directions, state, pixel_area, areas)
    return areas


@kernel
def _tally(ends: np.ndarray, counts: np.ndarray) -> None:
    for end in ends:
        counts[end] += 1


@kernel
def _cascade(onward: np.ndarray, donors: np.ndarray, inflow: np.ndarray) -> None:
    for target in onward:
        if target >= 0:
            donors[target] += 1
    for start in range(onward.size):
        node = start
        while donors[node] == 0 and onward[node] >= 0:
            donors[node] = -1
            inflow[onward[node]] += inflow[node]
            node = onward[node]
            donors[node] -= 1


@kernel
def _count_donors(directions: np.ndarray, state: np.ndarray) -> None:
    """Set each pixel's state: 16 times its count, plus the number of events that it waits for.

    Each neighbour that drains into it is one event, and its release by `_accumulate` is another.
    """
    for row in range(directions.shape[0] - 2):
        north, middle, south, out = directions[row], directions[row + 1], directions[row + 2], state[row + 1]
        for x in range(middle.size - 2):
            e, s, w, n, se, sw, nw, ne = around(north, middle, south, x)
            donors = (w == 0) + (n == 1) + (e == 2) + (s == 3) + (nw == 4) + (ne == 5) + (se == 6) + (sw == 7)
            out[x + 1] = np.uint8(16 + 1 + donors)


@kernel
def _accumulate(directions: np.ndarray, steps: np.ndarray, state: np.ndarray, queue: np.ndarray) -> None:
    """Release the pixels band by band, and pass on the count of each pixel that waits for nothing more.

    The frame waits for 15 events, and so never joins the queue.
    """
    band = _BAND * steps[SOUTH]
    for start in range(0, state.size, band):
        head = tail = 0
        for pixel in range(start, min(start + band, state.size)):
            tail = _deliver(pixel, 0, state, queue, tail)
        while head < tail:
            pixel = queue[at(head)]
            head += 1
            step = steps[directions[pixel]]
            if step:
                tail = _deliver(pixel + step, state[pixel], state, queue, tail)


@inline
def _deliver(pixel: int, water: int, state: np.ndarray, queue: np.ndarray, tail: int) -> int:
    """Add water to a pixel. To avoid a branch it is always queued, but stays only if this was its last event."""
    after = state[at(pixel)] + water - 1
    state[at(pixel)], queue[at(tail)] = after, pixel
    return tail + (after & 15 == 0)


@kernel
def _to_areas(directions: np.ndarray, state: np.ndarray, pixel_area: float, areas: np.ndarray) -> None:
    for row in range(areas.shape[0]):
        ways, counts, out = directions[row + 1], state[row + 1], areas[row]
        for x in range(out.size):
            out[x] = np.nan if ways[x + 1] == MISSING else (counts[x + 1] >> 4) * pixel_area
