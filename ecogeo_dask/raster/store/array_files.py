"""Working files that each hold a few arrays, such as what one pass over a tile leaves for the next.

A file is a line of JSON with each array's type, shape and packed size, then the packed arrays.
"""

import json
from collections.abc import Collection

import numpy as np

from ecogeo_dask.raster.folder import Folder
from ecogeo_dask.raster.grid import Window
from ecogeo_dask.raster.store.chunks import compressor

Record = dict[str, np.ndarray]


def name_of(tile: Window) -> str:
    return f"{tile.top}_{tile.left}"


def save(folder: Folder, name: str, record: Record) -> None:
    codec = compressor(lasting=False)
    packed = {key: codec.encode(np.ascontiguousarray(array)) if array.size else b"" for key, array in record.items()}
    header = {key: (array.dtype.str, array.shape, len(packed[key])) for key, array in record.items()}
    folder.write_sealed(name, b"".join([json.dumps(header).encode(), b"\n", *packed.values()]))


def load(folder: Folder, name: str, only: Collection[str] | None = None) -> Record:
    content = folder.read_sealed(name)
    start = content.index(b"\n") + 1
    record = {}
    for key, (dtype, shape, size) in json.loads(content[:start]).items():
        if only is None or key in only:
            record[key] = np.empty(shape, dtype)
            if size:
                compressor().decode(memoryview(content)[start : start + size], out=record[key])
        start += size
    return record
