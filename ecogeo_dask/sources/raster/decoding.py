"""Turn a raster's stored numbers into values, by the same rule for files and for users' arrays."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ecogeo_dask.compute.jit import inline, kernel
from ecogeo_dask.raster.grid import Window
from ecogeo_dask.raster.layer import frozen
from ecogeo_dask.sources.fill_values import (
    HUGE,
    LIKELY,
    Content,
    candidates,
    fill_values,
    walled_codes,
    within_range,
    zero_is_fill,
)
from ecogeo_dask.sources.formats.metadata import ANY_VALUE, Declared
from ecogeo_dask.study.errors import note

_SAMPLE_PIXELS = 2**18
_SAMPLE_BANDS, _SAMPLE_PIECES, _PIECE_WIDTH = 9, 8, 2048
_FEW_CODES = 16


@dataclass(frozen=True)
class Decoder:
    """Gives float32 in the true units, NaN where missing. `label` names the raster in notes.

    Whether a number such as -999 is fill depends on the raster's other values. Only when one is met is `sample` called
    for the stored numbers in `sample_windows`. These are the same for every read, and so is the verdict.
    """

    label: str
    dtype: str
    nodata: float | None
    scale: float
    offset: float
    declared: Declared = Declared()  # noqa: RUF009
    content: Content = "codes"
    sample: Callable[[], Sequence[np.ndarray]] = list
    verdict: list[Declared] = field(default_factory=list)  # empty until the sample has been judged
    spacing: float = 0  # the side of a pixel in metres, if it is known

    def __call__(self, stored: np.ndarray) -> np.ndarray:
        """The values of an array that must stay as it is. It is copied only if something is to change."""
        values = _as_float32(stored)
        if np.may_share_memory(values, stored):
            if not self._is_scaled and self.declared == Declared():
                missing, doubtful = _scan(frozen(values.reshape(-1)), *self._thresholds())
                if not missing and not (doubtful and self._fills_among(values)):
                    return values
            values = values.copy()
        return self.in_place(values)

    def in_place(self, values: np.ndarray) -> np.ndarray:
        """Decode an array of C-ordered float32 by overwriting it."""
        flat = values.reshape(-1)
        if self.declared.codes:
            flat[np.isin(flat, _as_float32(self.declared.codes))] = np.nan
        if self.declared.valid != ANY_VALUE and (invalid := _outside(flat, self.declared.valid)).any():
            flat[invalid & (self.judged().valid != ANY_VALUE)] = np.nan
        if self.nodata is not None or not self.dtype.startswith("uint") or self.content != "codes":
            untagged, doubtful = _blank_missing(flat, *self._thresholds())
            for code in self._fills_among(flat) if doubtful else ():
                flat[flat == code] = np.nan
                if code in LIKELY:
                    untagged = True
                else:
                    note(
                        f"{self.label} holds {code:.7g}, which does not fit its other values and is taken as missing. "
                        "If it is a true value, set nodata = nan."
                    )
            if untagged:
                note(
                    f"{self.label} has values that stand for no data but are not tagged so "
                    "(such as -9999, -32768, ±3.4e38 or infinity). They are taken as missing."
                )
        if self._is_scaled:
            _rescale(flat, float(self.scale), float(self.offset))
        return values

    def judge(self, sample: Sequence[np.ndarray]) -> Declared:
        """Find the fill values from a sample. The declared valid range is kept unless no value lies in it."""
        blocks, valid = [_as_float32(block).copy() for block in sample], self.declared.valid
        for block in blocks:
            _blank_missing(block.reshape(-1), *self._thresholds())
            block[np.isin(block, _as_float32(self.declared.codes))] = np.nan
        present = np.concatenate([np.empty(0, np.float32), *(block[~np.isnan(block)] for block in blocks)])
        # Programs that convert values, as from stored numbers to kelvins, often leave the old range in the metadata.
        if _outside(present, valid).all() and np.unique(present).size > _FEW_CODES:
            valid = ANY_VALUE
        codes = fill_values(present[~_outside(present, valid)], self.content).tolist()
        if self.content not in ("heights", "values"):
            return Declared(tuple(codes), valid)
        for block in blocks:
            block[np.isin(block, within_range(_as_float32(codes), block)) | _outside(block, valid)] = np.nan
        codes += walled_codes(blocks)
        if self.content == "values":
            return Declared(tuple(codes), valid)
        collar = zero_is_fill([block * self.scale for block in blocks], self.spacing, self.label)
        return Declared((*codes, 0.0) if collar else tuple(codes), valid, lacks_land=collar is None)

    def judged(self) -> Declared:
        """The verdict, for which the sample is read at the first call."""
        if not self.verdict:
            needs_sample = self.content != "codes" or self.declared.valid != ANY_VALUE
            self.verdict[:] = [self.judge(self.sample() if needs_sample else [])]
        return self.verdict[0]

    def _fills_among(self, values: np.ndarray) -> list[np.float32]:
        # Values packed into the whole range of an integer type may be any number but their own tag.
        if self.nodata is not None and self.dtype == "int16" and self.offset != 0:
            return []
        codes = _as_float32(self.verdict[0].codes) if self.verdict else candidates(self.content)
        spanned = within_range(codes, values)
        if not self.verdict:
            spanned = [code for code in spanned if (values == code).any()]
        return [code for code in spanned if float(code) in self.judged().codes and (values == code).any()]

    @property
    def _is_scaled(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    def _thresholds(self) -> tuple[np.float32, ...]:
        """The kernels' arguments: the nodata tag, its tolerance, the range free of fill, and 0 if 0 may be fill."""
        tag = math.nan if self.nodata is None else float(self.nodata)
        slack = 1e-5 * abs(tag) if self.dtype.startswith("float") and abs(tag) < 1e30 else 0
        codes = candidates(self.content)
        low, high = codes[codes < 0].max(), codes[codes > 0].min(initial=np.inf)
        return tuple(_as_float32([tag, slack, low, high, 0 if 0 in codes else math.nan]))


def sample_windows(shape: tuple[int, int]) -> list[Window]:
    """The pixels that stand for a raster: all of a small one, and nine bands across a large one."""
    height, width = shape
    if height * width <= _SAMPLE_PIXELS:
        return [Window(0, 0, height, width)]
    pieces = min(_SAMPLE_PIECES, math.ceil(width / _PIECE_WIDTH))
    columns = min(_PIECE_WIDTH, width // pieces)
    rows = min(height, max(4, _SAMPLE_PIXELS // (_SAMPLE_BANDS * pieces * columns)))
    return [
        Window(0, 0, rows, columns).moved(int(top), int(left))
        for top in np.linspace(0, height - rows, _SAMPLE_BANDS)
        for left in np.linspace(0, width - columns, pieces)
    ]


def _as_float32(numbers: Any) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.asarray(numbers, np.float32, order="C")


def _outside(values: np.ndarray, ends: tuple[float, float]) -> np.ndarray:
    low, high = _as_float32(ends)
    return (values < low) | (values > high)


@inline
def _is_missing(value: float, tag: float, slack: float) -> np.bool_:
    """Free of branches, so that the loops around it are vectorised."""
    return (abs(value) >= HUGE) | (abs(value - tag) <= slack)


@inline
def _is_doubtful(value: float, low: float, high: float, zero: float) -> bool:
    return (value <= low) | (value >= high) | (value == zero)


@kernel
def _scan(values: np.ndarray, tag: float, slack: float, low: float, high: float, zero: float) -> tuple[bool, bool]:
    """Whether any value is missing, and whether any may be fill."""
    missing = doubtful = np.int32(0)  # the casts keep the loop in 32-bit lanes
    for i in range(values.size):
        missing = np.int32(missing | np.int32(_is_missing(values[i], tag, slack)))
        doubtful = np.int32(doubtful | np.int32(_is_doubtful(values[i], low, high, zero)))
    return bool(missing), bool(doubtful)


@kernel
def _blank_missing(
    values: np.ndarray, tag: float, slack: float, low: float, high: float, zero: float
) -> tuple[bool, bool]:
    """Put NaN for what is missing. Tell whether any is not exactly the tag, and whether the rest may hold fill."""
    untagged = doubtful = np.int32(0)
    for i in range(values.size):
        value = values[i]
        missing = _is_missing(value, tag, slack)
        untagged = np.int32(untagged | np.int32(missing & (value != tag)))
        value = np.float32(np.nan) if missing else value
        doubtful = np.int32(doubtful | np.int32(_is_doubtful(value, low, high, zero)))
        values[i] = value
    return bool(untagged), bool(doubtful)


@kernel
def _rescale(values: np.ndarray, scale: float, offset: float) -> None:
    for i in range(values.size):
        values[i] = values[i] * scale + offset
