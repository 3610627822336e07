"""Features from vector files, tables and Python objects: valid, flat, and in one CRS."""

import os
import re
from dataclasses import dataclass, replace
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import shapely

from ecogeo_dask.raster.folder import shown
from ecogeo_dask.sources import geometry, numerals, tables
from ecogeo_dask.sources.files import UNREAD_SHEETS, expand, file_type, has_suffix
from ecogeo_dask.sources.projection import horizontal
from ecogeo_dask.sources.vector_files import read_layer, vector_summary
from ecogeo_dask.study.errors import StudyError, listing, note
from ecogeo_dask.study.sections import Reading, Source

__all__ = ["as_features", "as_source", "only_polygons", "read_features", "read_polygons", "vector_summary"]

_DEGREES = "EPSG:4326"
_USUAL_NODATA = (-9999, -32768)


@dataclass(frozen=True)
class Features:
    """What one file or object holds. `name` is for messages."""

    name: str
    geometries: np.ndarray
    values: np.ndarray | None
    crs: pyproj.CRS | None

    def where(self, kept: np.ndarray) -> "Features":
        values = None if self.values is None else self.values[kept]
        return replace(self, geometries=self.geometries[kept], values=values)

    def to(self, crs: Any) -> "Features":
        """In another CRS, without the features that have no place in it. With no CRS, they are taken as they are."""
        target = horizontal(crs) if crs else self.crs
        if not self.crs or not target:
            return replace(self, crs=target)
        moved = geometry.project(self.geometries, self.crs, target)
        placed = _present(moved)
        if not placed.any():
            raise StudyError(
                f"{self.name} lies far from the region: read in {self.crs.name}, it spans "
                f"{geometry.describe_box(shapely.total_bounds(self.geometries))}. "
                "Set `crs` to its true CRS, and check that latitude and longitude are not swapped."
            )
        if not placed.all():
            note(f"{self.name}: {np.sum(~placed):,} features lie too far away for {target.name} and were skipped.")
        return replace(self, geometries=moved, crs=target).where(placed)


def read_features(source: Source, crs: str | None = None) -> gpd.GeoDataFrame:
    """The features of all files, in `crs` or else the first file's: `geometry`, and `value` if there is a field."""
    return _joined([read_file(path, source) for path in expand(source.source)], crs)


def read_polygons(source: Source, crs: str | None = None) -> gpd.GeoDataFrame:
    return only_polygons(read_features(source, crs), listing(map(shown, source.source), 3))


def as_features(thing: Any, crs: str | None, field: str | None = None) -> gpd.GeoDataFrame:
    """As `read_features`, for a path, a GeoDataFrame, a GeoSeries, a DataFrame of points or shapely geometries."""
    if source := as_source(thing, field):
        return read_features(source, crs)
    return _joined([from_object(thing, crs, field)], crs)


def as_source(thing: Any, field: str | None = None) -> Source | None:
    """The source that a path or a list of paths names; None for anything else."""
    if isinstance(thing, Source):
        return thing.model_copy(update={"field": field or thing.field})
    paths = thing if isinstance(thing, list | tuple) else [thing]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        return Source.model_validate({"source": paths, "field": field})
    return None


def only_polygons(features: gpd.GeoDataFrame, name: str) -> gpd.GeoDataFrame:
    """The polygons among features; a message if there are none."""
    shapes = geometry.geometry_array(features.geometry).copy()
    areal = shapely.get_dimensions(shapes) == 2
    if not areal.any():
        kinds = " and ".join(sorted(set(features.geom_type)))
        raise StudyError(f"{name} holds no polygons, only {kinds} features. Give a layer of polygons.")
    if not areal.all():
        note(f"{name}: {np.sum(~areal):,} features are points or lines, not polygons, and were skipped.")
    for index in np.flatnonzero(areal & (shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION)):
        parts, _ = geometry.single_parts(shapes[index])
        shapes[index] = shapely.union_all(parts[shapely.get_dimensions(parts) == 2])
    return features.set_geometry(shapes, crs=features.crs)[areal].reset_index(drop=True)


def read_file(path: str, reading: Reading) -> Features:
    """One file's features, in its own CRS."""
    name, crs = shown(path), horizontal(reading.crs) if reading.crs else None
    if file_type(path) == "table":
        points, values, in_degrees = tables.read_points(path, reading, not crs or crs.is_geographic)
        shapes, stated = shapely.points(points), _DEGREES if in_degrees else None
        if in_degrees and crs and not crs.is_geographic and np.abs(points).max() <= 360:
            raise StudyError(
                f"{name} holds longitudes and latitudes, but `crs` is {crs.name}. "
                "`crs` describes the file, not the map: remove it."
            )
    elif has_suffix(path, *UNREAD_SHEETS):
        raise StudyError(f"{name} is in a spreadsheet format that is not read. Save it as .xlsx or CSV.")
    else:
        shapes, values, stated = read_layer(path, reading)
    crs = crs or (horizontal(stated) if stated else None)
    features = Features(name, shapes, _values(values, reading, name), crs)
    if not features.crs and _present(shapes).any():
        raise StudyError(_no_crs(features))
    return _cleaned(features)


def from_object(thing: Any, crs: str | None, field: str | None) -> Features:
    """A Python object's features. Coordinates with no CRS are in `crs`, unless they are named lon and lat."""
    name, own, values = f"the {type(thing).__name__}", getattr(thing, "crs", None), None
    if isinstance(thing, gpd.GeoDataFrame | gpd.GeoSeries):
        shapes = geometry.geometry_array(thing.geometry)
    elif isinstance(thing, pd.DataFrame):
        pair = tables.coordinate_columns(list(thing.columns), Reading(), degrees_first=False)
        if pair is None:
            raise StudyError(f"{name} has the columns {listing(thing.columns)}. Name two x and y, or lon and lat.")
        points = np.column_stack([numerals.as_numbers(_column(thing[c]), f"column {c!r}") for c in pair])
        shapes, own = shapely.points(points), _DEGREES if tables.names_degrees(*pair) else None
    else:
        shapes = geometry.geometry_array(thing)
        if shapes.ndim != 1 or not shapely.is_valid_input(shapes).all():
            raise StudyError(f"{name} holds no geometries. Give a path, a GeoDataFrame or shapely geometries.")
    if field:
        columns = list(getattr(thing, "columns", []))
        values = _values(_column(thing[tables.require_column(field, columns, name)]), Reading(field=field), name)
    if own and crs == "" and horizontal(own).is_geographic:
        raise StudyError(f"{name} is in degrees, and the array has no CRS. Give it one with array.rio.write_crs.")
    shapes = shapely.force_2d(shapes) if shapely.has_z(shapes).any() else shapes
    return _cleaned(Features(name, shapes, values, horizontal(own or crs) if own or crs else None))


def _column(series: pd.Series) -> np.ndarray:
    if pd.api.types.is_numeric_dtype(series):
        return series.to_numpy(np.float64, na_value=np.nan)
    return series.astype(object).where(series.notna(), None).to_numpy()


def _values(values: np.ndarray | None, reading: Reading, name: str) -> np.ndarray | None:
    """Numbers with `nodata`, `scale` and `offset` applied, or trimmed text with None for blanks."""
    if values is None:
        return None
    if values.dtype.kind not in "biuf":
        values = _texts(values, reading, name)
        if reading.scale is None and reading.offset is None:
            return values
        values = numerals.as_numbers(values, f"field {reading.field!r} of {name}")
    usual = np.isin(values, _USUAL_NODATA) | (np.abs(values.astype(np.float64)) > 3e38)
    missing = usual if reading.nodata is None else (values == reading.nodata) | np.isinf(values)
    if reading.nodata is None and usual.any():
        _note_missing(name, reading, [f"{value:g}" for value in np.unique(values[usual])], usual.sum())
    values = np.where(missing, np.nan, values) if missing.any() else values
    if reading.scale is None and reading.offset is None:
        return values
    return values.astype(np.float64) * (1 if reading.scale is None else reading.scale) + (reading.offset or 0)


def _texts(values: np.ndarray, reading: Reading, name: str) -> np.ndarray:
    """KML and many shapefiles keep numbers as text, and so their nodata values too."""
    texts = ["" if value is None or value != value else str(value).strip() for value in values.tolist()]
    numbers = _USUAL_NODATA if reading.nodata is None else (reading.nodata,)
    pattern = re.compile("|".join(re.escape(f"{number:.15g}") + "([.,]0*)?" for number in numbers))
    absent = set(filter(pattern.fullmatch, set(texts)))
    if absent and reading.nodata is None:
        _note_missing(name, reading, sorted(absent), sum(text in absent for text in texts))
    return np.array([None if not text or text in absent else text for text in texts], object)


def _note_missing(name: str, reading: Reading, found: list[str], count: int) -> None:
    note(f"{name}: {count:,} values of {reading.field!r} are {' or '.join(found[:3])} and were taken as missing.")


def _present(shapes: np.ndarray) -> np.ndarray:
    """Some programs write a point with no place as the largest float."""
    return (np.abs(shapely.bounds(shapes)) < 1e30).all(axis=1)


def _no_crs(features: Features) -> str:
    box = shapely.total_bounds(features.geometries)
    cause = "states no CRS" + (" (it has no .prj file)" if features.name.lower().endswith(".shp") else "")
    if np.all(np.abs(box) <= (360, 90, 360, 90)):
        remedy = f'They look like degrees: if so, set crs = "{_DEGREES}".'
    else:
        remedy = 'They look projected: set `crs` to their CRS, as in crs = "EPSG:32633" for UTM zone 33N.'
    return f"{features.name} {cause}. Its coordinates span {geometry.describe_box(box)}. {remedy}"


def _cleaned(features: Features) -> Features:
    name, present = features.name, _present(features.geometries)
    if not present.any():
        raise StudyError(f"{name} holds no features with a geometry. Check the export, or give another source.")
    if not present.all():
        note(f"{name}: {np.sum(~present):,} of {len(present):,} features have no geometry and were skipped.")
    features = features.where(present)
    shapes = features.geometries
    if features.crs and features.crs.is_geographic:
        _check_degrees(features)
        shapes = geometry.unwrapped(shapes)
    shapes, count = geometry.repaired(shapes)
    if count:
        note(f"{name}: {count:,} invalid geometries were repaired.")
    return replace(features, geometries=shapes).where(_present(shapes))


def _check_degrees(features: Features) -> None:
    boxes = shapely.bounds(features.geometries)
    wrong = (np.abs(boxes) > (360.001, 90.001, 360.001, 90.001)).any(axis=1)
    if not wrong.any():
        return
    swapped = np.all(np.abs(boxes[wrong]) <= (90, 360, 90, 360))
    remedy = (
        "Latitude and longitude seem swapped: exchange them, or set `x` and `y` to the right columns."
        if swapped
        else "These are no degrees: correct them, or set `crs` to the projected CRS that they are in."
    )
    raise StudyError(
        f"{features.name} is read as longitude and latitude, but {wrong.sum():,} of its {len(wrong):,} features "
        f"lie at {geometry.describe_box(shapely.total_bounds(features.geometries[wrong]))}. {remedy}"
    )


def _joined(files: list[Features], crs: str | None) -> gpd.GeoDataFrame:
    files = [features.to(crs or files[0].crs) for features in files]
    values = [features.values for features in files if features.values is not None]
    joined = np.concatenate(values) if values else None
    columns = {} if joined is None else {"value": pd.Series(joined, dtype=joined.dtype)}
    return gpd.GeoDataFrame(columns, geometry=np.concatenate([f.geometries for f in files]), crs=files[0].crs)
