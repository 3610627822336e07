"""Write a layer as a cloud-optimised GeoTIFF, on the workers.

The blocks of all levels form a quadtree: each overview block is its four children, halved. A task reads the
pixels under one block of a middle level, and returns that subtree compressed, with its root halved. The caller
walks the top of the tree in the same way, depth first, so it holds one unfinished block a level. No block depends
on where the tree is cut, so the file is the same at any tile size.
"""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from isal import isal_zlib

from ecogeo_dask.compute.jit import inline, kernel
from ecogeo_dask.compute.tasks import run_tasks
from ecogeo_dask.raster.folder import Folder
from ecogeo_dask.raster.grid import Window
from ecogeo_dask.raster.layer import Layer, frozen, reframe
from ecogeo_dask.raster.tiff import BLOCK, Colours, Spool, describe, level_shapes

HALF = BLOCK // 2
TASK_PIXELS = 2048  # across, unless the layer's tiles are larger
_EFFORT, _PRIMING_BYTES = 2, 16


class BlockIndex(NamedTuple):
    """A block of one level; level 0 is the full resolution."""

    level: int
    row: int
    column: int

    @property
    def window(self) -> Window:
        size = BLOCK << self.level
        return Window(self.row * size, self.column * size, (self.row + 1) * size, (self.column + 1) * size)


Keep = Callable[[BlockIndex, np.ndarray], None]  # arrays, unlike bytes, pass between processes without being copied
Touches = Callable[[Window], bool]


class _NotBytes(Exception):
    """The layer has a class, unknown to its legend, that one byte with 0 for nodata cannot hold."""


def write_cog(
    layer: Layer,
    folder: Folder,
    name: str,
    *,
    tile: int,
    colours: Colours | None = None,
    description: str = "",
    touches: Touches | None = None,
) -> None:
    """Write classes from 1 to 255 as bytes, with 0 for nodata and `colours`; all else as float32 with NaN.

    If `colours` has one for 0, classes from 0 to 254 are bytes, with 255 for nodata. `tile` is the size of the chunks
    in which the layer is stored. Windows that `touches` rejects are known to be empty, and are not read.
    """
    codes = [*layer.legend.classes, *(colours or ())]
    classes = bool(colours) or layer.legend.scale == "categorical"
    averaged = not classes and layer.legend.scale == "continuous"
    nodata = 255 if colours and 0 in colours else 0

    def write(dtype: str) -> None:
        tags = describe(layer.grid, layer.legend, dtype, colours, description, nodata)
        with folder.creating(name) as path, Spool(path.parent, layer.grid) as spool, path.open("wb") as file:
            _Pyramid(layer, dtype, averaged, tile, nodata).build(spool.add, f"Writing {name}", touches)
            spool.write(file, tags, _empty_block(dtype, nodata))

    try:
        write(
            "uint8"
            if classes and codes and min(codes) >= 0 and max(codes) <= 255 and nodata not in codes
            else "float32"
        )
    except _NotBytes:
        write("float32")


@dataclass(frozen=True)
class _Pyramid:
    layer: Layer
    dtype: str
    averaged: bool
    tile: int
    nodata: int  # of bytes

    def build(self, keep: Keep, label: str, touches: Touches | None) -> None:
        root = BlockIndex(len(level_shapes(self.layer.grid)) - 1, 0, 0)
        cut = min(root.level, _level_spanning(max(self.tile, TASK_PIXELS)))
        ahead = 16 if self.dtype == "uint8" else 2  # floats hardly shrink, so few of their blocks may wait in memory
        filled = dict.fromkeys(place for place in self.below(root, cut) if not touches or touches(place.window))
        subtrees = run_tasks(_compress_subtree, list(filled), self, label=label, ahead=ahead)

        def from_worker(subtree: BlockIndex) -> np.ndarray | None:
            if subtree not in filled:
                return None
            blocks, halved = next(subtrees)
            for place, block in blocks.items():
                keep(place, block)
            return halved

        self.climb(root, cut, from_worker, keep)
        next(subtrees, None)  # lets the task runner finish

    def children(self, place: BlockIndex) -> list[BlockIndex]:
        """Those that may hold data."""
        extent = self.layer.extent.overlap(self.layer.grid.window)
        four = (BlockIndex(place.level - 1, 2 * place.row + i, 2 * place.column + j) for i in (0, 1) for j in (0, 1))
        return [child for child in four if child.window.overlap(extent).size]

    def below(self, place: BlockIndex, level: int) -> Iterator[BlockIndex]:
        """The blocks of a level in the order in which `climb` asks for them."""
        if place.level == level:
            yield place
        else:
            for child in self.children(place):
                yield from self.below(child, level)

    def climb(
        self, place: BlockIndex, level: int, halved_at: Callable[[BlockIndex], np.ndarray | None], keep: Keep
    ) -> np.ndarray | None:
        """Make a block and all between it and `level`. Returns it halved, or None if it is empty."""
        if place.level == level:
            return halved_at(place)
        block = None
        for child in self.children(place):
            if (quarter := self.climb(child, level, halved_at, keep)) is not None:
                block = np.full((2, HALF, 2, HALF), np.nan, np.float32) if block is None else block
                block[child.row % 2, :, child.column % 2] = quarter
        return None if block is None else self.finish(place, block.reshape(BLOCK, BLOCK), 0, 0, keep)

    def finish(self, place: BlockIndex, values: np.ndarray, top: int, left: int, keep: Keep) -> np.ndarray | None:
        """Compress the block that starts at a row and column of `values`, and halve it."""
        values = frozen(values)
        if _is_empty(values, top, left):
            return None
        packed = _packed(values, top, left, self.dtype, self.nodata)
        keep(place, np.frombuffer(deflated(packed.data), np.uint8))
        halved = np.empty((HALF, HALF), np.float32)
        (_halve_by_mean if self.averaged else _halve_by_mode)(values, top, left, halved)
        return halved


def deflated(data: memoryview) -> bytes:
    """Compress to a zlib stream, which is the same in every thread.

    Below its slowest level, ISA-L hashes an address in memory at the start of a stream, unless that is flushed alone.
    """
    data, stream = data.cast("B"), isal_zlib.compressobj(_EFFORT)
    start = stream.compress(data[:_PRIMING_BYTES]) + stream.flush(isal_zlib.Z_SYNC_FLUSH)
    return b"".join([start, stream.compress(data[_PRIMING_BYTES:]), stream.flush()])


def _packed(values: np.ndarray, top: int, left: int, dtype: str, nodata: int) -> np.ndarray:
    """The bytes of a block, ready to be compressed."""
    if dtype == "float32":
        _split_bytes(values.view(np.uint32), top, left, packed := np.empty((BLOCK, 4 * BLOCK), np.uint8))
    elif nodata:  # all codes go up by one and down again, which turns the 0 of nodata into 255
        packed = _packed(frozen(values[top : top + BLOCK, left : left + BLOCK] + 1), 0, 0, dtype, 0) - np.uint8(1)
    elif not _to_bytes(values, top, left, packed := np.empty((BLOCK, BLOCK), np.uint8)):
        raise _NotBytes
    return packed


@cache
def _empty_block(dtype: str, nodata: int) -> np.ndarray:
    """A compressed block of nodata. It may be repeated thousands of times, so it is worth zlib's best effort."""
    packed = _packed(frozen(np.full((BLOCK, BLOCK), np.nan, np.float32)), 0, 0, dtype, nodata)
    return np.frombuffer(zlib.compress(packed.data, 9), np.uint8)


def _level_spanning(pixels: int) -> int:
    return ((pixels - 1) // BLOCK).bit_length()


def _compress_subtree(root: BlockIndex, pyramid: _Pyramid) -> tuple[dict[BlockIndex, np.ndarray], np.ndarray | None]:
    layer, blocks = pyramid.layer, dict[BlockIndex, np.ndarray]()
    # Tiles that nest in the tree are read one at a time. Others would be unpacked again and again.
    nested = pyramid.tile.bit_count() == 1
    level = min(_level_spanning(pyramid.tile), root.level) if nested else root.level

    @lru_cache(1)
    def read(window: Window) -> np.ndarray:
        inside = window.overlap(layer.grid.window)
        return reframe(layer.read(inside), inside, window)

    def from_layer(place: BlockIndex) -> np.ndarray | None:
        held = BlockIndex(level, place.row >> level, place.column >> level).window
        top, left = place.window.top - held.top, place.window.left - held.left
        return pyramid.finish(place, read(held), top, left, blocks.__setitem__)

    return blocks, pyramid.climb(root, 0, from_layer, blocks.__setitem__)


@kernel
def _is_empty(values: np.ndarray, top: int, left: int) -> bool:
    for i in range(BLOCK):
        row, found = values[top + i, left:], False
        for j in range(BLOCK):
            found |= row[j] == row[j]
        if found:
            return False
    return True


@kernel
def _split_bytes(bits: np.ndarray, top: int, left: int, packed: np.ndarray) -> None:
    """TIFF's floating-point predictor: a row's bytes by significance, highest first, each less the one before."""
    for i in range(BLOCK):
        row, out, before = bits[top + i, left:], packed[i], np.int64(0)
        for plane in range(4):
            shift, part = np.uint32(24 - 8 * plane), out[plane * BLOCK :]
            part[0] = np.int64(row[0] >> shift) - before
            for j in range(BLOCK - 1):
                part[j + 1] = np.uint8(row[j + 1] >> shift) - np.uint8(row[j] >> shift)
            before = np.int64(row[BLOCK - 1] >> shift)


@kernel
def _to_bytes(values: np.ndarray, top: int, left: int, packed: np.ndarray) -> bool:
    """Returns whether nothing was lost."""
    lost = False
    for i in range(BLOCK):
        row, out = values[top + i, left:], packed[i]
        for j in range(BLOCK):
            value = row[j]
            fits = (value >= np.float32(1)) & (value <= np.float32(255)) & (value == np.floor(value))
            out[j] = np.int32(value if fits else np.float32(0))
            lost |= (value == value) & (not fits)
    return not lost


@inline
def _or_zero(value: float) -> np.float64:
    return np.float64(value if value == value else np.float32(0))


@kernel
def _halve_by_mean(values: np.ndarray, top: int, left: int, halved: np.ndarray) -> None:
    for i in range(HALF):
        upper, lower, out = values[top + 2 * i, left:], values[top + 2 * i + 1, left:], halved[i]
        for j in range(HALF):
            a, b, c, d = upper[2 * j], upper[2 * j + 1], lower[2 * j], lower[2 * j + 1]
            count = np.int32((a == a) + (b == b) + (c == c) + (d == d))
            out[j] = (_or_zero(a) + _or_zero(b) + _or_zero(c) + _or_zero(d)) / count if count else np.nan


@kernel
def _halve_by_mode(values: np.ndarray, top: int, left: int, halved: np.ndarray) -> None:
    """The first of four values that is repeated, else the first that is not missing."""
    for i in range(HALF):
        upper, lower, out = values[top + 2 * i, left:], values[top + 2 * i + 1, left:], halved[i]
        for j in range(HALF):
            a, b, c, d = upper[2 * j], upper[2 * j + 1], lower[2 * j], lower[2 * j + 1]
            mode = c if c == c else d
            mode = b if (b == b) & ((c != d) | (b == c)) else mode
            no_other_pair = (b != c) & (b != d) & (c != d)
            out[j] = a if (a == b) | (a == c) | (a == d) | ((a == a) & no_other_pair) else mode
