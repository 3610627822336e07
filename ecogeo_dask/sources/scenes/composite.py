"""Spectral indices from satellite scenes: clouds masked on each scene's own pixels, then a median over scenes."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from affine import Affine

from ecogeo_dask.compute.jit import kernel
from ecogeo_dask.raster.folder import shown
from ecogeo_dask.raster.grid import Grid, Window
from ecogeo_dask.raster.layer import LatestRead, blank, reframe
from ecogeo_dask.sources.files.paths import source_label
from ecogeo_dask.sources.formats.metadata import Header
from ecogeo_dask.sources.raster.headers import read_headers
from ecogeo_dask.sources.raster.layers import WarpedLayer, check_overlap, urls_of
from ecogeo_dask.sources.raster.mosaic import Mosaic, mosaics
from ecogeo_dask.sources.scenes.formulas import LAND, REJECTED, WATER, index_legend, spectral_index
from ecogeo_dask.sources.scenes.products import Product, ProductBand, present, read_products
from ecogeo_dask.sources.warp.warping import Sheet, Warp, plan_warp
from ecogeo_dask.study.errors import StudyError, note
from ecogeo_dask.study.keys.dates import ANY_DAY, Dated
from ecogeo_dask.study.keys.factors import INDEX_BANDS, TasselledCap
from ecogeo_dask.study.keys.sections import Source

_LANDSAT_FLAGS, _LANDSAT_WATER = 0b111111, 1 << 7  # fill, dilated cloud, cirrus, cloud, shadow, snow
_SENTINEL_CLASSES = (0, 1, 3, 8, 9, 10, 11)  # no data, defective, shadow, cloud (two kinds), cirrus, snow
_SENTINEL_WATER = 6
_CODES = np.arange(2**16)
COVERS = {
    mission: np.select([rejected, water], [REJECTED, WATER], LAND).astype(np.uint8)
    for mission, rejected, water in (
        ("landsat", _CODES & _LANDSAT_FLAGS > 0, _CODES & _LANDSAT_WATER > 0),
        ("sentinel", np.isin(_CODES, _SENTINEL_CLASSES), _CODES == _SENTINEL_WATER),
    )
}
_STACK_PIXELS = 2**24  # of the scenes' indices, held for their median
_RUN = 256  # pixels whose medians are taken together
_SHARED_PIXELS = 2**22  # of each band of a scene, held for several indices


@dataclass(frozen=True, eq=False)
class Scene(Sheet):
    """One product's index, on the lattice of its finest band."""

    kind: str
    coefficients: TasselledCap | None
    mission: str
    product: str  # the URL of its metadata
    images: tuple[Mosaic, ...]  # the index's bands, and then the quality flags
    decoded: dict[Any, np.ndarray] | None = None  # what the product's other indices have read, and will read

    def read(self, window: Window) -> np.ndarray:
        cover = cover_of(self._band(self.images[-1], window), self.mission)
        if (cover == REJECTED).all():
            return blank(window)
        return spectral_index(self.kind, *self._bands(window), cover=cover, coefficients=self.coefficients)

    def relocated(self, mapping: Mapping[str, str]) -> "Scene":
        return replace(self, images=tuple(image.relocated(mapping) for image in self.images))

    def _bands(self, window: Window) -> list[np.ndarray]:
        return [self._band(image, window) for image in self.images[:-1]]

    def _band(self, image: Mosaic, window: Window) -> np.ndarray:
        decoded, key = {} if self.decoded is None else self.decoded, (image.label, self.transform.a, window)
        if key not in decoded:
            decoded[key] = self._enlarged(image, window)
        return decoded[key]

    def _enlarged(self, image: Mosaic, window: Window) -> np.ndarray:
        times = round(image.transform.a / self.transform.a)
        if times == 1:
            return image.read(window)
        coarse = Window(
            window.top // times, window.left // times, -(-window.bottom // times), -(-window.right // times)
        )
        values = image.read(coarse).repeat(times, axis=1).repeat(times, axis=0)
        return reframe(values, Window(*(edge * times for edge in coarse)), window)


def cover_of(flags: np.ndarray, mission: str) -> np.ndarray:
    """Whether each pixel of a scene's flags is `LAND`, `WATER` or `REJECTED`."""
    cover = np.empty(flags.shape, np.uint8)
    _look_up(flags.ravel(), COVERS[mission], cover.ravel())
    return cover


@dataclass(eq=False)
class IndexGroup:
    """Indices of the same scenes. Reading one computes them all, so that each band of a window is decoded once."""

    layers: list["IndexLayer"] = field(default_factory=list)
    latest: LatestRead = field(default_factory=LatestRead)

    def read(self, layer: "IndexLayer", window: Window) -> np.ndarray:
        latest = self.latest
        if latest.window is None or latest.window.overlap(window) != window or layer not in latest.values:
            latest.values = dict(zip(self.layers, _composites(self.layers, window), strict=True))
            latest.window = window
        return reframe(latest.values[layer], latest.window, window)


@dataclass(eq=False)
class IndexLayer(WarpedLayer):
    """The median of an index over the scenes that are clear at each pixel."""

    group: IndexGroup | None = None

    def read(self, window: Window) -> np.ndarray:
        if self.group and self in self.group.layers and self.group.layers[1:]:
            return self.group.read(self, window)
        return _composites([self], window)[0]


def _composites(layers: Sequence[IndexLayer], window: Window) -> list[np.ndarray]:
    """Read a window of several indices, in parts if their scenes would take too much memory."""
    near = [layer.near(window) for layer in layers]
    warps = [warp for own in near for warp in own]
    if not warps:
        return [blank(window) for _ in layers]
    most = _STACK_PIXELS // len(warps) if warps[1:] else window.size
    if layers[1:]:
        most = min(2 * most, int(_SHARED_PIXELS / max(warp.fineness for warp in warps) ** 2))
    if window.size <= most:
        return _medians(near, window)
    results = [blank(window) for _ in layers]
    for part in window.tiles(max(16, math.isqrt(most))):
        for result, values in zip(results, _medians(near, part), strict=True):
            result[part.within(window)] = values
    return results


def _medians(near: Sequence[Sequence[Warp]], window: Window) -> list[np.ndarray]:
    """The median of each index over its scenes. One product's bands are held at a time."""
    if len(near) == len(near[0]) == 1:
        return [near[0][0].read(window)[0]]
    stacks = [np.empty((len(own), *window.shape), np.float32) for own in near]
    by_product = defaultdict(list)
    for stack, own in zip(stacks, near, strict=True):
        for values, warp in zip(stack, own, strict=True):
            scene: Any = warp.sheet
            by_product[scene.product].append((values, warp, scene))
    for indices in by_product.values():
        decoded: dict[Any, np.ndarray] | None = {} if indices[1:] else None
        for values, warp, scene in indices:
            values[:] = replace(warp, sheet=replace(scene, decoded=decoded)).read(window)[0]
    for stack in stacks:
        if len(stack) > 1:
            _median(stack.reshape(len(stack), -1), np.empty((len(stack), _RUN), np.float32), np.empty(_RUN, np.int32))
    return [stack[0].copy() if len(stack) else blank(window) for stack in stacks]


def open_index(
    kind: str,
    patterns: list[str],
    grid: Grid,
    max_cloud: float | None = None,
    when: Dated = ANY_DAY,
    coefficients: TasselledCap | None = None,
    group: IndexGroup | None = None,
) -> IndexLayer:
    """An index of the scenes of the chosen days that have at most `max_cloud` percent of cloud. It joins `group`."""
    label = source_label(patterns)
    products = _clear_enough(read_products(patterns, when), max_cloud, label)
    if kind == "surface_temperature":
        products = _with_temperature(products, label)
    if len({product.surface for product in products}) > 1:
        note(f"{label} mixes Level-1 and Level-2 scenes, whose indices differ by the atmosphere. Keep one level.")
    images = [_images(product, kind) for product in products]
    urls = list(dict.fromkeys(image.url for own in images for image in own))
    if missing := sorted(set(urls) - present(urls)):
        raise StudyError(f"{shown(missing[0])} is missing, and {kind} needs it. Get the whole product.")
    found = dict(zip(urls, read_headers(Source(source=urls)), strict=True))
    headers = [[replace(found[url], nodata=0, scale=scale, offset=add) for url, scale, add in own] for own in images]
    scenes = [_scene(kind, coefficients, product, own, grid) for product, own in zip(products, headers, strict=True)]
    return composite_layer(kind, scenes, list(found.values()), grid, label, group)


def composite_layer(
    kind: str, scenes: Sequence[Scene], headers: Sequence[Header], grid: Grid, label: str, group: IndexGroup | None
) -> IndexLayer:
    """The layer of some scenes, whose files have these headers. It joins `group`."""
    warps = [warp for scene in scenes if (warp := plan_warp(scene, grid, "continuous", label))]
    check_overlap(warps, headers, grid, label)
    layer = IndexLayer(warps, grid, index_legend(kind), urls_of(headers), group)
    if group:
        group.layers.append(layer)
    return layer


def scene_reference(patterns: list[str], when: Dated = ANY_DAY, kind: str = "ndvi") -> Source:
    """A band of each chosen scene to set a grid by: the near infrared, unless the index does without it."""
    colour = "nir" if "nir" in INDEX_BANDS[kind] else INDEX_BANDS[kind][0]
    products = read_products(patterns, when)
    return Source(source=[_band(p, colour if colour in p.bands else "nir").url for p in products])


def _with_temperature(products: list[Product], label: str) -> list[Product]:
    kept = [product for product in products if "thermal" in product.bands]
    if not kept:
        raise StudyError(
            f"no chosen scene of {label} has a surface temperature. Only Landsat's Level-2 products named L2SP do: "
            "download those, or leave this factor out."
        )
    if dropped := len(products) - len(kept):
        note(f"{label}: {dropped} of {len(products)} scenes have no surface temperature, and are left out of it.")
    return kept


def _clear_enough(products: list[Product], max_cloud: float | None, label: str) -> list[Product]:
    kept = [product for product in products if max_cloud is None or product.cloud <= max_cloud]
    if not kept:
        least = min(product.cloud for product in products)
        raise StudyError(
            f"every scene of {label} has more cloud than max_cloud = {max_cloud:g}; the clearest has {least:g}%. "
            "Raise `max_cloud`: clouds are masked pixel by pixel in any case."
        )
    if dropped := len(products) - len(kept):
        note(f"{label}: {dropped} of {len(products)} scenes have over {max_cloud:g}% of cloud, and are left out.")
    return kept


def _band(product: Product, colour: str) -> ProductBand:
    if colour not in product.bands:
        raise StudyError(f"{shown(product.metadata)} lists no {colour} band. Download the whole product.")
    return product.bands[colour]


def _images(product: Product, kind: str) -> list[ProductBand]:
    return [*(_band(product, colour) for colour in INDEX_BANDS[kind]), ProductBand(product.quality, 1, 0)]


def _scene(kind: str, coefficients: TasselledCap | None, product: Product, headers: list[Header], grid: Grid) -> Scene:
    headers[-1] = replace(headers[-1], nodata=None)  # a flag of 0 is looked up like any other
    images = [mosaics([header], grid, header.name)[-1] for header in headers]
    return aligned_scene(kind, coefficients, product.mission, product.metadata, images)


def aligned_scene(
    kind: str, coefficients: TasselledCap | None, mission: str, product: str, images: Sequence[Mosaic]
) -> Scene:
    """A scene of an index's bands and then the flags, whose pixels must nest in each other."""
    finest = min(images, key=lambda image: image.transform.a)
    for image in images:
        times = Affine.scale(round(image.transform.a / finest.transform.a))
        if not times.almost_equals(~finest.transform @ image.transform, 1e-4):
            raise StudyError(f"{image.label} is not aligned with {finest.label}. Use the product as it was unpacked.")
    return Scene(finest.crs, finest.transform, finest.boxes, kind, coefficients, mission, product, tuple(images))


@kernel
def _look_up(codes: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    for i in range(codes.size):
        out[i] = table[int(codes[i])] if 0 <= codes[i] < table.size else REJECTED


@kernel
def _median(stack: np.ndarray, ranked: np.ndarray, counts: np.ndarray) -> None:
    """Put each column's median, of the values that are not NaN, in its first row.

    A run of columns is sorted at once, by minima and maxima of whole rows, with infinity in place of NaN.
    """
    for start in range(0, stack.shape[1], counts.size):
        out = stack[0, start : start + counts.size]
        counts[:] = 0
        for scene in range(len(stack)):
            values, higher = stack[scene, start:], ranked[scene]
            for x in range(out.size):
                counts[x] += values[x] == values[x]
                higher[x] = values[x] if values[x] == values[x] else np.float32(np.inf)
            for rank in range(scene):
                lower = ranked[rank]
                for x in range(out.size):
                    a, b = lower[x], higher[x]
                    lower[x], higher[x] = a if a < b else b, b if a < b else a
        for x in range(out.size):
            count = np.uint32(counts[x])
            if count:
                out[x] = (ranked[np.uint32(count - 1) >> 1, x] + ranked[count >> 1, x]) / 2
