"""The container of a cloud-optimised GeoTIFF, around blocks that are already compressed.

GDAL describes the raster (CRS, nodata, colours, metadata) in a file of one pixel, whose tags we reuse. The layout
is that of GDAL's COG driver: a directory for each level, the tables of blocks, then the blocks, coarsest level
first and row by row, each between its length and a repeat of its last four bytes.
A block without data is written too: GDAL would read one that is left out as nodata, but other readers do not.
"""

import struct
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO, NamedTuple

import numpy as np

from ecogeo_dask.raster.grid import Grid
from ecogeo_dask.study.scales import Legend

BLOCK = 512
CLASSIC_BYTES = 2**32  # a larger file is a BigTIFF
_BANDS = 4  # few, since each is an open file and a run may write dozens of TIFFs at once
_ABSENT = -1  # the start of a block that is in no scratch file

Colours = Mapping[int, tuple[int, int, int]]

_SHORT, _LONG, _LONG8 = 3, 4, 16
_TYPES = {1: "u1", 2: "u1", _SHORT: "<u2", _LONG: "<u4", 12: "<f8", _LONG8: "<u8"}
_SUBFILE, _WIDTH, _HEIGHT, _COMPRESSION, _PREDICTOR = 254, 256, 257, 259, 317
_BLOCK_WIDTH, _BLOCK_HEIGHT, _OFFSETS, _LENGTHS = 322, 323, 324, 325
_FIRST_GEO_TAG, _NODATA = 33550, 42113
_DEFLATE, _NO_PREDICTOR, _FLOAT_PREDICTOR = 8, 1, 3
_PROMISES = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)


class Tag(NamedTuple):
    kind: int
    values: np.ndarray


class Spool(ExitStack):
    """Takes compressed blocks in any order, and keeps them in scratch files in a local folder.

    Each is deleted as soon as it has been copied, so that the TIFF is never on the disk twice.
    """

    def __init__(self, folder: Path, grid: Grid) -> None:
        super().__init__()
        self.shapes = level_shapes(grid)
        self.starts = [np.zeros((-(-h // BLOCK), -(-w // BLOCK)), np.int64) for h, w in self.shapes]
        self.lengths = [np.zeros_like(starts) for starts in self.starts]
        self._parts = [self.enter_context(TemporaryFile(dir=folder)) for _ in range(1 + _BANDS)]  # noqa: SIM115

    def add(self, place: tuple[int, int, int], block: np.ndarray) -> None:
        level, row, column = place
        scratch = self._parts[self._part_of(level, row)]
        self.starts[level][row, column], self.lengths[level][row, column] = scratch.tell(), len(block)
        scratch.writelines(_framed(block))

    def write(self, file: BinaryIO, tags: Mapping[int, Tag], empty: np.ndarray) -> None:
        """Write the whole TIFF, with the compressed block `empty` wherever none was added."""
        for starts, lengths in zip(self.starts, self.lengths, strict=True):
            absent = lengths == 0
            starts[absent], lengths[absent] = _ABSENT, len(empty)
        body = sum(int((lengths + 8).sum()) for lengths in self.lengths)
        big = len(self._header(tags, 0, big=False)) + body >= CLASSIC_BYTES
        file.write(self._header(tags, len(self._header(tags, 0, big)), big))
        rows = [(level, row) for level in reversed(range(len(self.shapes))) for row in range(len(self.starts[level]))]
        for part, its_rows in groupby(rows, lambda place: self._part_of(*place)):
            with self._parts[part] as scratch:
                for level, row in its_rows:
                    self._copy_row(level, row, scratch, file, empty)

    def _copy_row(self, level: int, row: int, scratch: BinaryIO, file: BinaryIO, empty: np.ndarray) -> None:
        for start, length in zip(self.starts[level][row], self.lengths[level][row], strict=True):
            if start == _ABSENT:
                file.writelines(_framed(empty))
            else:
                scratch.seek(start)
                file.write(scratch.read(length + 8))

    def _part_of(self, level: int, row: int) -> int:
        """The overviews share the first scratch file, and each of the others holds a band of the full resolution."""
        return 0 if level else 1 + row * _BANDS // len(self.starts[0])

    def _header(self, tags: Mapping[int, Tag], position: int, big: bool) -> bytes:
        """All that comes before the first block, which is at `position`."""
        directories: list[dict[int, Tag]] = []
        for level, (height, width) in reversed(list(enumerate(self.shapes))):
            lengths = self.lengths[level].ravel()
            framed = lengths + 8
            offsets = position + np.cumsum(framed) - framed + 4
            position += int(framed.sum())
            own = {_WIDTH: width, _HEIGHT: height, _SUBFILE: min(level, 1), _LENGTHS: lengths}
            directory = {code: tag for code, tag in tags.items() if not level or not _FIRST_GEO_TAG <= code < _NODATA}
            directory |= {code: _tag(_LONG, values) for code, values in own.items()}
            directories.insert(0, directory | {_OFFSETS: _tag(_LONG8 if big else _LONG, offsets)})
        return (_BIG if big else _CLASSIC).pack(directories)


def _framed(block: np.ndarray) -> tuple[bytes | memoryview, ...]:
    return struct.pack("<I", len(block)), block.data, block[-4:].data


def level_shapes(grid: Grid) -> list[tuple[int, int]]:
    """The raster's shape, then each overview's, halving until one block holds it."""
    shapes = [grid.window.shape]
    while max(shapes[-1]) > BLOCK:
        shapes.append(((shapes[-1][0] + 1) // 2, (shapes[-1][1] + 1) // 2))
    return shapes


def describe(
    grid: Grid, legend: Legend, dtype: str, colours: Colours | None, description: str, nodata: int
) -> dict[int, Tag]:
    """The tags of a raster that do not depend on its size. `nodata` is that of bytes."""
    from rasterio.io import MemoryFile

    floats = dtype == "float32"
    profile = {
        "dtype": dtype,
        "nodata": np.nan if floats else nodata,
        "crs": grid.crs or None,
        "transform": grid.transform,
    }
    with MemoryFile() as memory:
        with memory.open("GTiff", 1, 1, 1, tiled=True, sparse_ok=True, endianness="little", **profile) as sample:
            if colours and not floats:
                sample.write_colormap(1, {nodata: (0, 0, 0)} | dict(colours))
            sample.descriptions, sample.units = (description,), (legend.units,)
            sample.update_tags(1, **{f"CLASS_{code}": name for code, name in legend.classes.items()})
        tags = _read_tags(memory.read())
    ours = {_BLOCK_WIDTH: BLOCK, _BLOCK_HEIGHT: BLOCK, _COMPRESSION: _DEFLATE}
    ours[_PREDICTOR] = _FLOAT_PREDICTOR if floats else _NO_PREDICTOR
    return tags | {code: _tag(_SHORT, value) for code, value in ours.items()}


def _tag(kind: int, values: object) -> Tag:
    return Tag(kind, np.atleast_1d(np.asarray(values)).astype(_TYPES[kind]))


def _read_tags(tiff: bytes) -> dict[int, Tag]:
    (start,) = struct.unpack_from("<I", tiff, 4)
    (entries,) = struct.unpack_from("<H", tiff, start)
    tags = {}
    for entry in range(start + 2, start + 2 + 12 * entries, 12):
        code, kind, count, pointer = struct.unpack_from("<HHII", tiff, entry)
        in_place = count * np.dtype(_TYPES[kind]).itemsize <= 4
        tags[code] = Tag(kind, np.frombuffer(tiff, _TYPES[kind], count, entry + 8 if in_place else pointer))
    return tags


@dataclass(frozen=True)
class _Format:
    """TIFF and BigTIFF differ in their first bytes and in the width of two kinds of number."""

    magic: bytes
    count: struct.Struct
    pointer: struct.Struct

    def pack(self, directories: list[dict[int, Tag]]) -> bytes:
        word = self.pointer.size
        preface = _even(b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n%b" % (len(_PROMISES), _PROMISES))
        sizes = [self.count.size + len(tags) * (4 + 2 * word) + word for tags in directories]
        *starts, end = np.cumsum([len(self.magic) + word + len(preface), *sizes]).tolist()
        head, heap = bytearray(self.magic + self.pointer.pack(starts[0]) + preface), bytearray()
        for tags, following in zip(directories, [*starts[1:], 0], strict=True):
            head += self.count.pack(len(tags))
            for code, (kind, values) in sorted(tags.items()):
                content = values.tobytes()
                if len(content) > word:
                    heap, content = heap + _even(content), self.pointer.pack(end + len(heap))
                head += struct.pack("<HH", code, kind) + self.pointer.pack(len(values)) + content.ljust(word, b"\0")
            head += self.pointer.pack(following)
        return bytes(head + heap)


def _even(content: bytes) -> bytes:
    return content + b"\0" * (len(content) % 2)


_CLASSIC = _Format(b"II*\0", struct.Struct("<H"), struct.Struct("<I"))
_BIG = _Format(b"II+\0\x08\0\0\0", struct.Struct("<Q"), struct.Struct("<Q"))
