"""From a raster's stored numbers to its values: one rule for files and for users' arrays."""

import math
from dataclasses import dataclass

import numpy as np

from ecogeo_dask.jit import inline, kernel
from ecogeo_dask.raster.layer import frozen
from ecogeo_dask.study.errors import note

_HUGE = np.float32(1e30)
_STAND_INS = (-9999.0, -32767.0, -32768.0, -99999.0)


@dataclass(frozen=True)
class Decoder:
    """Gives float32 in the true units, NaN where missing. `label` names the raster in notes."""

    label: str
    dtype: str
    nodata: float | None
    scale: float
    offset: float

    def __call__(self, stored: np.ndarray) -> np.ndarray:
        """The values of an array that must stay as it is. It is copied only if something is to change."""
        with np.errstate(over="ignore"):
            values = np.asarray(stored, np.float32, order="C")
        if np.may_share_memory(values, stored):
            if not self._is_scaled and not _any_missing(frozen(values.reshape(-1)), *self._rule()):
                return values
            values = values.copy()
        return self.in_place(values)

    def in_place(self, values: np.ndarray) -> np.ndarray:
        """The same for C-ordered float32, which is overwritten."""
        may_lack = self.nodata is not None or not self.dtype.startswith("uint")
        if may_lack and _blank_missing(values.reshape(-1), *self._rule()):
            note(
                f"{self.label} has values that stand for no data but are not tagged so "
                "(such as -9999, -32768, ±3.4e38 or infinity). They are taken as missing."
            )
        if self._is_scaled:
            _rescale(values.reshape(-1), float(self.scale), float(self.offset))
        return values

    @property
    def _is_scaled(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    def _rule(self) -> tuple[np.float32, np.float32, bool]:
        """The tag, how far from it a value may lie, and whether the usual stand-ins for a tag count."""
        tag = math.nan if self.nodata is None else float(self.nodata)
        slack = 1e-5 * abs(tag) if self.dtype.startswith("float") and abs(tag) < 1e30 else 0
        # Values packed into the whole range of an integer type may be any number but their own tag.
        packed = self.nodata is not None and self.dtype == "int16" and self.offset != 0
        with np.errstate(over="ignore"):
            return np.float32(tag), np.float32(slack), not packed


@inline
def _is_missing(value: float, tag: float, slack: float, stand_ins: bool) -> np.bool_:
    """Free of branches, so that the loops around it are vectorised."""
    usual = (value == np.float32(_STAND_INS[0])) | (value == np.float32(_STAND_INS[1]))
    usual |= (value == np.float32(_STAND_INS[2])) | (value == np.float32(_STAND_INS[3]))
    return (usual & stand_ins) | (abs(value) >= _HUGE) | (abs(value - tag) <= slack)


@kernel
def _any_missing(values: np.ndarray, tag: float, slack: float, stand_ins: bool) -> np.bool_:
    found = np.bool_(False)
    for i in range(values.size):
        found |= _is_missing(values[i], tag, slack, stand_ins)
    return found


@kernel
def _blank_missing(values: np.ndarray, tag: float, slack: float, stand_ins: bool) -> int:
    """Put NaN for the tag and for what stands in for one, and count the latter."""
    untagged = 0
    for i in range(values.size):
        value = values[i]
        missing = _is_missing(value, tag, slack, stand_ins)
        untagged += missing & (value != tag)
        values[i] = np.float32(np.nan) if missing else value
    return untagged


@kernel
def _rescale(values: np.ndarray, scale: float, offset: float) -> None:
    for i in range(values.size):
        values[i] = values[i] * scale + offset
