"""The working grid and its windows, as values."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from affine import Affine

Bounds = tuple[float, float, float, float]  # west, south, east, north


class Window(NamedTuple):
    """Rows `top` up to `bottom` and columns `left` up to `right` of a grid. It may reach beyond the grid."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def shape(self) -> tuple[int, int]:
        return max(0, self.bottom - self.top), max(0, self.right - self.left)

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def pad(self, pixels: int) -> "Window":
        return Window(self.top - pixels, self.left - pixels, self.bottom + pixels, self.right + pixels)

    def moved(self, down: int, across: int) -> "Window":
        return Window(self.top + down, self.left + across, self.bottom + down, self.right + across)

    def overlap(self, other: "Window") -> "Window":
        """The part shared with another window; its size is 0 if there is none."""
        top, left = max(self.top, other.top), max(self.left, other.left)
        bottom, right = min(self.bottom, other.bottom), min(self.right, other.right)
        return Window(top, left, max(top, bottom), max(left, right))

    def within(self, outer: "Window") -> tuple[slice, slice]:
        """Where this window lies in an array that holds `outer`."""
        rows = slice(self.top - outer.top, self.bottom - outer.top)
        return rows, slice(self.left - outer.left, self.right - outer.left)

    def tiles(self, size: int) -> list["Window"]:
        """This window, row by row, cut at every multiple of `size` from the grid's corner."""
        if not self.size:
            return []
        rows, columns = (
            list(pairwise([start, *range((start // size + 1) * size, end, size), end]))
            for start, end in ((self.top, self.bottom), (self.left, self.right))
        )
        return [Window(top, left, bottom, right) for top, bottom in rows for left, right in columns]


@dataclass(frozen=True)
class Grid:
    """North-up pixels of `dx` by `dy` metres. A study's pixels are square; a user's array may not be."""

    crs: str  # WKT, or empty if unknown
    west: float
    north: float
    dx: float
    dy: float
    height: int
    width: int

    @classmethod
    def covering(cls, bounds: Bounds, crs: str, size: float, anchor: tuple[float, float] = (0, 0)) -> "Grid":
        """The smallest grid of square pixels that holds `bounds` and has a corner in line with `anchor`."""
        lattice = cls(crs, anchor[0], anchor[1], size, size, 0, 0)
        return lattice.cut(lattice.window_of(bounds))

    @property
    def window(self) -> Window:
        return Window(0, 0, self.height, self.width)

    @property
    def pixel_area(self) -> float:
        return self.dx * self.dy

    @property
    def transform(self) -> Affine:
        return Affine(self.dx, 0, self.west, 0, -self.dy, self.north)

    def cut(self, window: Window) -> "Grid":
        """A window as a grid of its own. For bit-exact coordinates use `axes` of the whole grid."""
        west, _, _, north = self.bounds(window)
        return replace(self, west=west, north=north, height=window.shape[0], width=window.shape[1])

    def bounds(self, window: Window | None = None) -> Bounds:
        top, left, bottom, right = window or self.window
        west, east = self.west + left * self.dx, self.west + right * self.dx
        return west, self.north - bottom * self.dy, east, self.north - top * self.dy

    def window_of(self, bounds: Bounds) -> Window:
        """The smallest window that holds `bounds`, forgiving a millionth of a pixel."""
        west, south, east, north = bounds
        return Window(
            math.floor((self.north - north) / self.dy + 1e-6),
            math.floor((west - self.west) / self.dx + 1e-6),
            math.ceil((self.north - south) / self.dy - 1e-6),
            math.ceil((east - self.west) / self.dx - 1e-6),
        )

    def centres(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The x of these columns and the y of these rows."""
        return self.west + (columns + 0.5) * self.dx, self.north - (rows + 0.5) * self.dy

    def axes(self, window: Window | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The x of each column's centre and the y of each row's."""
        top, left, bottom, right = window or self.window
        return self.centres(np.arange(top, bottom), np.arange(left, right))

    def locate(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The row and column of each point, which may lie beyond the grid."""
        rows, columns = np.floor((self.north - y) / self.dy), np.floor((x - self.west) / self.dx)
        return tuple(np.nan_to_num(index, nan=-1).clip(-(2**40), 2**40).astype(np.int64) for index in (rows, columns))

    def holds(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return (rows >= 0) & (rows < self.height) & (columns >= 0) & (columns < self.width)
