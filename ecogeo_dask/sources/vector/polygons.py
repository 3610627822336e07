"""Polygons as layers: factors from a field, and the region inside the boundary."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely

from ecogeo_dask.raster.folder import shown
from ecogeo_dask.raster.grid import Grid, Window
from ecogeo_dask.raster.layer import Layer, blank
from ecogeo_dask.sources.vector.geometry import describe_box, geometry_array
from ecogeo_dask.sources.vector.scanline import Outlines
from ecogeo_dask.study.errors import StudyError, listing, note
from ecogeo_dask.study.limits import MAX_CLASS_CODE, MAX_CLASSES
from ecogeo_dask.study.scales import Legend, Scale

if TYPE_CHECKING:
    from ecogeo_dask.study.keys.sections import Source


class PolygonLayer(Layer):
    """A pixel takes the value of the polygon that holds its centre; of the last one, if several do."""

    def __init__(self, geometries: Any, values: Any, grid: Grid, legend: Legend) -> None:
        self.outlines, self.values = Outlines.of(geometries, grid), np.asarray(values, np.float32)
        self.grid, self.legend = grid, legend

    def read(self, window: Window) -> np.ndarray:
        return self.outlines.burn(self.values, window, blank(window))

    @property
    def extent(self) -> Window:
        return self.outlines.extent

    def touches(self, window: Window) -> bool:
        """False only if no pixel of the window has a value."""
        corner = Window(window.top, window.left, window.top + 1, window.left + 1)
        return self.outlines.may_cross(window) or not np.isnan(self.read(corner)[0, 0])


class Region(PolygonLayer):
    """1 inside the boundary and NaN outside. With no boundary, the region is the grid."""

    def __init__(self, geometry: shapely.Geometry | None, grid: Grid) -> None:
        super().__init__([shapely.box(*grid.bounds()) if geometry is None else geometry], [1], grid, Legend())
        self.geometry, self._touched = geometry, dict[Window, bool]()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_touched": {}}  # workers ask about other windows

    def touches(self, window: Window) -> bool:
        """Answers are kept, since every pass asks about the same tiles."""
        if self.geometry is None:
            return self.grid.window.overlap(window).size > 0
        if window not in self._touched:
            self._touched[window] = super().touches(window)
        return self._touched[window]


def open_polygons(source: "Source", grid: Grid, scale: Scale, classes: Mapping[int, str] | None = None) -> Layer:
    """The values or classes of a field of polygons."""
    from ecogeo_dask.sources.vector import numerals  # workers need no pandas or geopandas
    from ecogeo_dask.sources.vector.features import files_of, open_records, read_polygons

    name = listing(map(shown, source.source), 3)
    if not source.field:
        fields = listing(open_records(files_of(source)[0][0], source, every_field=True).columns, 30) or "it has none"
        raise StudyError(f"{name} holds features, not pixels. Set `field` to the one with the values: {fields}.")
    features = read_polygons(source, grid.crs, "codes" if scale == "categorical" else "values")
    shapes, values = geometry_array(features.geometry), features["value"].to_numpy()
    on_grid = require_overlap(shapes, grid, name)
    field = f"field {source.field!r} of {name}"
    if scale == "categorical":
        values, classes = _class_codes(values, on_grid, classes or {}, field)
    else:
        values = numerals.as_numbers(values, field)
    empty = np.isnan(values)
    if empty[on_grid].all():
        raise StudyError(f"{field} is empty in the whole region. Choose another `field`.")
    if count := np.sum(empty & on_grid):
        note(f"{name}: {count:,} polygons have no value in {source.field!r} and were skipped.")
    # Derived factors also look beyond the grid, so values are kept there; classes have no such use.
    kept = ~empty & (on_grid | (scale != "categorical"))
    return PolygonLayer(shapes[kept], values[kept], grid, Legend(scale, classes=classes or {}))


def require_overlap(shapes: np.ndarray, grid: Grid, name: str) -> np.ndarray:
    """Which shapes meet the grid; a message if none does."""
    box = shapely.box(*grid.bounds())
    shapely.prepare(box)
    on_grid = shapely.intersects(box, shapes)
    if not on_grid.any():
        raise StudyError(
            f"{name} does not overlap the region: it spans {describe_box(shapely.total_bounds(shapes))}, and the "
            f"region {describe_box(grid.bounds())}. Check that it is the right file, or set `crs` to its true CRS."
        )
    return on_grid


def _class_codes(
    values: np.ndarray, on_grid: np.ndarray, classes: Mapping[int, str], field: str
) -> tuple[np.ndarray, Mapping[int, str]]:
    """Whole numbers are their own codes. Anything else goes by name, numbered from 1 in sorted order."""
    names = [_class_name(value) if inside else None for value, inside in zip(values, on_grid, strict=True)]
    found = sorted({name for name in names if name is not None})
    if len(found) > MAX_CLASSES:
        raise StudyError(
            f"{field} has {len(found):,} classes, and the limit is {MAX_CLASSES:,}. "
            'Choose a field of classes, not of identifiers, or use kind = "continuous".'
        )
    if all(_is_code(name) for name in found):
        codes = {name: int(name) for name in found}
    else:
        # `classes` may fix the codes of names, or rename numbers that cannot be codes themselves.
        renamed = {name: classes.get(int(name), name) if name.isdecimal() else name for name in found}
        fixed = {name: code for code, name in classes.items() if abs(code) <= MAX_CLASS_CODE}
        free = sorted(set(renamed.values()) - set(fixed))
        fixed |= {name: code for code, name in enumerate(free, max(fixed.values(), default=0) + 1)}
        codes, classes = {name: fixed[renamed[name]] for name in found}, {code: name for name, code in fixed.items()}
    return np.array([np.nan if name is None else codes[name] for name in names], np.float64), classes


def _class_name(value: Any) -> str | None:
    if value is None or value != value:
        return None
    return value if isinstance(value, str) else str(int(value)) if value == int(value) else str(value)


def _is_code(name: str) -> bool:
    return name.removeprefix("-").isdecimal() and str(int(name)) == name and abs(int(name)) <= MAX_CLASS_CODE
