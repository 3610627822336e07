"""The patches of a raster as shapely polygons."""

import threading
from array import array
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np
import shapely
from affine import Affine
from rasterio.features import shapes

_AT_A_TIME = 20_000
_tracing = threading.Lock()  # rasterio silences a warning of its own there, which two threads at once would undo


def outline_batches(codes: np.ndarray, mask: np.ndarray, transform: Affine) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield polygons and their codes. Pixels of one code that share an edge are one patch."""
    found = shapes(codes, mask, transform=transform)
    while True:
        # Built one by one from GeoJSON, the polygons would take longer than tracing them does.
        numbers, ring_ends, polygon_ends, values = array("d"), [0], [0], []
        with _tracing:
            for outline, value in islice(found, _AT_A_TIME):
                for ring in outline["coordinates"]:
                    numbers.fromlist(list(chain.from_iterable(ring)))
                    ring_ends.append(len(numbers) // 2)
                polygon_ends.append(len(ring_ends) - 1)
                values.append(value)
        if not values:
            return
        points, ends = np.frombuffer(numbers).reshape(-1, 2), (np.array(ring_ends), np.array(polygon_ends))
        yield shapely.from_ragged_array(shapely.GeometryType.POLYGON, points, ends), np.array(values, np.int64)


def all_outlines(codes: np.ndarray, mask: np.ndarray, transform: Affine) -> tuple[np.ndarray, np.ndarray]:
    """All the polygons of `outline_batches` at once."""
    nothing = np.empty(0, object), np.empty(0, np.int64)
    polygons, values = map(np.concatenate, zip(nothing, *outline_batches(codes, mask, transform), strict=True))
    return polygons, values
