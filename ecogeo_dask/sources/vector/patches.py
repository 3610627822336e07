"""Turn rasters into features: the landslides in a label raster, and the marked pixels that a distance is measured to.

Each patch of positive pixels that touch, also by a corner, is one landslide. The raster is read in fixed blocks, of
which only outlines and counts are kept. Outlines that meet across blocks or files are joined.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyproj
import shapely
from affine import Affine

from ecogeo_dask.compute.tasks import retrying
from ecogeo_dask.raster.grid import Bounds, Window
from ecogeo_dask.raster.outlines import all_outlines
from ecogeo_dask.sources.vector import geometry
from ecogeo_dask.sources.vector.values import plain
from ecogeo_dask.sources.vector.where import NoFeatures
from ecogeo_dask.sources.warp.projection import horizontal, place, wrap_longitude
from ecogeo_dask.study.errors import StudyError, listing, note
from ecogeo_dask.study.keys.sections import Reading, Source
from ecogeo_dask.study.limits import MAX_SAMPLES

_BLOCK = 1024
_MOST_MARKED = 1 / 3  # of a raster whose features have several values
_CANDIDATES_PER_PATCH, _FEWEST_CANDIDATES = 50, 20_000
_PIXELS_PER_PIECE = 10  # zeros in smaller pieces than this are chosen stable places, and no surveyed ground


class Patches(NamedTuple):
    """What a label raster says: its slides, and where negatives may be drawn, in one of two forms or in neither."""

    outlines: np.ndarray
    candidates: np.ndarray | None  # (n, 2): a sample of its zeros
    covered: shapely.Geometry | None  # all the ground on which it has values


@dataclass(frozen=True)
class LabelRaster:
    name: str
    read: Callable[[Window], np.ndarray]  # floats, NaN where missing
    window: Window
    transform: Affine
    crs: pyproj.CRS | None


def open_rasters(files: list[Any], reading: Reading, crs: str | None) -> list[LabelRaster]:
    """The rasters at some paths, or one DataArray, which is in `crs` if it states none."""
    from ecogeo_dask.sources.raster.headers import read_headers
    from ecogeo_dask.sources.raster.pixels import read_pixels

    if not isinstance(files[0], str):
        from ecogeo_dask.sources.raster.arrays import ArrayReader, north_up

        array = north_up(files[0])
        own, whole = array.rio.crs.to_wkt() if array.rio.crs else crs, Window(0, 0, *array.shape)
        transform = array.rio.transform(recalc=True)
        return [LabelRaster("the array", ArrayReader(array).read, whole, transform, horizontal(own) if own else None)]
    headers = read_headers(Source(source=files).model_copy(update={**dict(reading), "source": files}))
    if uneven := [header.name for header in headers if header.centres is not None]:
        raise StudyError(f"{uneven[0]} has unevenly spaced coordinates. Resample it to an even grid.")
    return [
        LabelRaster(
            header.name,
            partial(retrying, partial(read_pixels, header, label=header.name)),
            Window(0, 0, *header.shape),
            header.transform,
            horizontal(header.crs),
        )
        for header in headers
    ]


def marked_pixels(rasters: list[LabelRaster], crs: str | None) -> Iterator[np.ndarray]:
    """The pixels that are neither 0 nor missing: centres for those at an edge, and outlines around the others."""
    from scipy.ndimage import binary_erosion

    count, codes, target = 0, set[float](), horizontal(crs) if crs else None
    for raster in rasters:
        for window in raster.window.tiles(_BLOCK):
            wider = window.pad(1).overlap(raster.window)
            values = raster.read(wider)
            marked = np.abs(values) > 0
            codes.update(np.unique(values[marked])[-2:].tolist())
            inner = binary_erosion(marked, np.ones((3, 3)))[window.within(wider)]
            marked = marked[window.within(wider)]
            count += int(marked.sum())
            rows, columns = np.nonzero(marked & ~inner)
            centres = shapely.points(*place(raster.transform, columns + window.left + 0.5, rows + window.top + 0.5))
            yield _moved(np.concatenate([centres, _outlines(inner.copy(), raster, window)]), raster.crs, target)
    name = listing((raster.name for raster in rasters), 3)
    if not count:
        raise StudyError(f"every pixel of {name} is 0 or missing. Mark the features with another value, such as 1.")
    share = count / sum(raster.window.size for raster in rasters)
    # Streams may be numbered, but cover little. A DEM or a map of classes would give a distance of 0 everywhere.
    if share == 1 or (share > _MOST_MARKED and len(codes) > 1):
        raise StudyError(
            f"{share:.0%} of {name} is neither 0 nor missing, with values up to {max(codes):g}. Give a raster of 1 on "
            'the features and 0 elsewhere, set `nodata`, or use kind = "continuous" if it holds distances.'
        )
    if 255 in codes and 0 < max(codes - {255}, default=0) < 100:
        raise StudyError(
            f"{name} holds 255 beside small numbers. Set `nodata` to 255, or recode it if it marks features."
        )


def find_patches(
    rasters: list[LabelRaster], positive: Any, crs: str, bounds: Bounds | None, seed: int, outlined: bool
) -> Patches:
    """With `outlined`, the ground that the rasters cover is given in place of candidates."""
    name, first = listing((raster.name for raster in rasters), 3), rasters[0]
    rasters = [_cropped(raster, crs, bounds) for raster in rasters]
    blocks = [(raster, window) for raster in rasters for window in raster.window.tiles(_BLOCK)]
    if not blocks:
        raise StudyError(f"{name} does not overlap the region. Check the file, or set `crs` to its true CRS.")
    pieces, counts, ground = [], [], []
    for raster, window in blocks:
        ones, zeros = _classify(raster, window, positive)
        pieces += list(_moved(_outlines(ones, raster, window), raster.crs, first.crs))
        counts.append(np.count_nonzero(zeros))
        if outlined:
            ground += list(_moved(_outlines(ones | zeros, raster, window), raster.crs, first.crs))
        if len(pieces) > MAX_SAMPLES:
            raise StudyError(f"{name} holds over {MAX_SAMPLES:,} patches, the limit. Check `positive`, or give points.")
    if not pieces:
        wanted = listing(np.atleast_1d(1 if positive is None else positive).tolist())
        raise NoFeatures(f"{name} has no pixel of {wanted} in the region. Set `positive` to the value of landslides.")
    gap = 1e-4 * abs(first.transform.determinant) ** 0.5
    outlines, _ = geometry.touching_groups(geometry.geometry_array(pieces), np.zeros(len(pieces), int), gap)
    note(f"{name}: {len(outlines):,} patches of positive pixels were taken as one landslide each.")
    target = horizontal(crs) if crs else None
    if ground and sum(counts) >= _PIXELS_PER_PIECE * len(ground):
        covered = shapely.union_all(_moved(geometry.geometry_array(ground), first.crs, target))
        return Patches(_moved(outlines, first.crs, target), None, covered)
    size = min(sum(counts), max(_FEWEST_CANDIDATES, min(_CANDIDATES_PER_PATCH * len(outlines), 5 * MAX_SAMPLES)))
    drawn = np.sort(np.random.default_rng(seed).choice(sum(counts), size, replace=False, shuffle=False))
    candidates = np.concatenate(list(_centres(blocks, counts, drawn, positive, crs))) if size else None
    return Patches(_moved(outlines, first.crs, target), candidates, None)


def _moved(shapes: np.ndarray, source: pyproj.CRS | None, target: pyproj.CRS | None) -> np.ndarray:
    moved = geometry.project(shapes, source, target)
    return moved[shapely.is_geometry(moved)]


def _cropped(raster: LabelRaster, crs: str, bounds: Bounds | None) -> LabelRaster:
    """Only the part around the region, so that a national raster gives a small study enough candidates."""
    if not bounds:
        return raster
    rim = shapely.get_coordinates(shapely.segmentize(shapely.box(*bounds), (bounds[2] - bounds[0]) / 32))
    x, y = geometry.project_points(rim, crs, raster.crs).T
    if not np.isfinite(x + y).all():
        return raster
    if raster.crs and raster.crs.is_geographic:  # longitudes may run from 0 to 360
        middle = (raster.transform @ (raster.window.right / 2, raster.window.bottom / 2))[0]
        x = wrap_longitude(x, middle)
    columns, rows = np.floor(~raster.transform @ (x, y)).astype(int).tolist()
    return replace(
        raster, window=raster.window.overlap(Window(min(rows), min(columns), max(rows), max(columns)).pad(1))
    )


def _classify(raster: LabelRaster, window: Window, positive: Any) -> tuple[np.ndarray, np.ndarray]:
    """The positive pixels of a block, and the other valid ones."""
    values = raster.read(window)
    try:
        ones = np.isin(values, np.array(1 if positive is None else positive, values.dtype))
    except ValueError:
        raise StudyError(f"`positive` is {positive!r}, but {raster.name} holds numbers. Give a number.") from None
    zeros = ~ones & ~np.isnan(values)
    if positive is None and (zeros & (values != 0)).any():
        found = map(plain, np.unique(values[ones | zeros]).tolist())
        raise StudyError(
            f"{raster.name} holds {listing(found, 10)}, not just 1 and 0. Set `positive` to the values that mark "
            "a landslide, or `nodata` to the one that marks no data."
        )
    return ones, zeros


def _outlines(ones: np.ndarray, raster: LabelRaster, window: Window) -> np.ndarray:
    if not ones.any():
        return np.empty(0, object)
    corner = np.array([window.left, window.top])
    found, _ = all_outlines(ones.view(np.uint8), ones, Affine.identity())
    return shapely.transform(found, lambda pixels: np.column_stack(raster.transform @ tuple((pixels + corner).T)))


def _centres(
    blocks: list[tuple[LabelRaster, Window]], counts: list[Any], drawn: np.ndarray, positive: Any, crs: str
) -> Iterator[np.ndarray]:
    """The centres of the drawn pixels, which are numbered through the valid, not positive pixels of all blocks."""
    for (raster, window), count, end in zip(blocks, counts, np.cumsum(counts), strict=True):
        ranks = drawn[slice(*np.searchsorted(drawn, [end - count, end]))] - (end - count)
        if len(ranks):
            rows, columns = np.divmod(np.flatnonzero(_classify(raster, window, positive)[1])[ranks], window.shape[1])
            centres = raster.transform @ (columns + window.left + 0.5, rows + window.top + 0.5)
            yield geometry.project_points(np.column_stack(centres), raster.crs, crs)
