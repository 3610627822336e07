"""What each file of a raster source says of itself, read once on the client, and what the study overrides."""

import math
import sys
from dataclasses import dataclass, replace
from typing import Any

from affine import Affine
from rasterio.enums import ColorInterp, MaskFlags

from ecogeo_dask.raster.folder import shown
from ecogeo_dask.sources.companions import companions, raster_urls, side_by_side
from ecogeo_dask.sources.datasets import Address, Handle
from ecogeo_dask.sources.files import has_suffix
from ecogeo_dask.sources.projection import parse_crs
from ecogeo_dask.study.errors import StudyError, listing, note, suggestion
from ecogeo_dask.study.sections import Source

LONLAT = "EPSG:4326"
_TEXT_DRIVERS = ("AAIGrid", "GRASSASCIIGrid", "GSAG", "ISG", "XYZ")


@dataclass(frozen=True, eq=False)
class Header:
    """One band of one file."""

    address: Address
    crs: str
    transform: Affine
    shape: tuple[int, int]
    dtype: str
    bands: tuple[str, ...]  # the name of each band, or its number
    band: int = 1
    nodata: float | None = None
    scale: float = 1.0
    offset: float = 0.0
    units: str = ""
    alpha: int | None = None  # the band that is 0 where there are no data
    masked: bool = False
    striped: bool = False  # rows can only be read whole
    in_degrees: bool = False  # says the file of its axes, which may stand in for a CRS

    @property
    def name(self) -> str:
        return shown(self.address.url)

    @property
    def holds_codes(self) -> bool:
        """Whether the type alone makes every value a valid class code."""
        return self.dtype in ("uint8", "int8", "uint16", "int16") and (self.scale, self.offset) == (1, 0)


def read_headers(source: Source, any_band: bool = False) -> list[Header]:
    """The header of each file. With `any_band`, a file of several bands needs no choice among them."""
    urls = raster_urls(source)
    files = dict(zip(urls, companions(urls), strict=True))
    headers = side_by_side(
        lambda url: _header(Address(url, {file: file for file in files[url]}), source, any_band), urls
    )
    return [replace(header, crs=_crs_of(header, source)) for header in headers]


def choose(names: list[str], wanted: int | str | None, name: str, any_band: bool, noun: str = "bands") -> int:
    """The position of the band or variable that the study asks for."""
    if wanted is None and len(names) > 1 and not any_band:
        key = "band" if noun == "bands" else "layer"
        raise StudyError(f"{name} has {len(names)} {noun}: {listing(names)}. Choose one with `{key}`.")
    if isinstance(wanted, int) and wanted > len(names):
        raise StudyError(f"{name} has no band {wanted}. Set `band` to a number from 1 to {len(names)}.")
    if isinstance(wanted, str) and wanted not in names:
        raise StudyError(f"{name} has no {wanted!r} among its {noun}. {suggestion(wanted, names)}")
    return names.index(wanted) if isinstance(wanted, str) else (wanted or 1) - 1


def variable_and_band(source: Source) -> tuple[str | None, int | str | None]:
    """In a file of variables, `layer` names one; so does a `band` that is a name."""
    by_band = source.layer is None and isinstance(source.band, str)
    return (str(source.band), None) if by_band else (source.layer, source.band)


def _header(address: Address, source: Source, any_band: bool) -> Header:
    if has_suffix(address.url, ".zarr"):
        from ecogeo_dask.sources.zarrs import zarr_header

        return zarr_header(address, source, any_band)
    handle, band = Handle(address), source.band
    if handle.dataset.driver == "netCDF":
        variable, band = variable_and_band(source)
        names = handle.call(_variables)
        chosen = names[choose(names, variable, handle.name, any_band, "variables")]
        handle = Handle(address := replace(address, variable=chosen))
    elif handle.dataset.transform.is_identity and not address.in_place:
        handle = Handle(address, whole=True)  # a world file may place it
    return handle.call(_describe, address, band, any_band)


def _variables(dataset: Any) -> list[str]:
    names = [name.rpartition(":")[2] for name in dataset.subdatasets]
    if dataset.count:
        return [dataset.tags(1)["NETCDF_VARNAME"]]
    if not names:
        raise StudyError(f"{dataset.name} holds no variable with two dimensions. Give a file of gridded values.")
    return [name for name in names if not name.endswith(("_bnds", "_bounds"))] or names


def _describe(dataset: Any, address: Address, wanted: int | str | None, any_band: bool) -> Header:
    name = shown(address.url)
    _read_to_the_end(dataset)
    if not dataset.count or dataset.transform.is_identity or dataset.transform.is_degenerate:
        raise StudyError(f"{name} does not say where its pixels lie. Georeference it and save it as a GeoTIFF.")
    alpha = dataset.count if dataset.count > 1 and dataset.colorinterp[-1] == ColorInterp.alpha else None
    names = [text or str(number) for number, text in enumerate(dataset.descriptions, 1)]
    # GDAL calls the fourth of four bands of bytes alpha unless told otherwise, so it may be asked for as data.
    alpha = None if wanted in (alpha, names[-1]) else alpha
    names = names[:-1] if alpha else names
    index = choose(names, wanted, name, any_band)
    if "complex" in dataset.dtypes[index]:
        raise StudyError(f"{name} holds complex numbers. Save their amplitude as a raster of its own.")
    flags = dataset.mask_flag_enums[index]
    by_blocks = dataset.driver in ("GTiff", "PNG", *_TEXT_DRIVERS)
    return Header(
        address,
        dataset.crs.to_wkt(version="WKT2_2019") if dataset.crs else "",
        dataset.transform,
        dataset.shape,
        dataset.dtypes[index],
        tuple(names),
        band=index + 1,
        nodata=dataset.nodatavals[index],
        scale=dataset.scales[index],
        offset=dataset.offsets[index],
        units=dataset.units[index] or dataset.tags(index + 1).get("units", ""),
        alpha=alpha,
        masked=MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags,
        striped=by_blocks and dataset.block_shapes[index][1] == dataset.width,
        in_degrees="degrees_east" in dataset.tags().values(),
    )


def _read_to_the_end(dataset: Any) -> None:
    """A file that was cut short lacks its last pixel."""
    # Asked for a row past the end of a text grid, GDAL retries those before it in exponential time and memory.
    top = 0 if dataset.driver in _TEXT_DRIVERS else dataset.height - 1
    if dataset.count and dataset.driver != "VRT":
        dataset.read(dataset.count, window=((top, dataset.height), (dataset.width - 1, dataset.width)))


def _crs_of(header: Header, source: Source) -> str:
    text = source.crs or header.crs
    if not text and header.in_degrees:
        note(f"{header.name} gives longitudes and latitudes but no CRS: WGS 84 is assumed. Set `crs` if it is another.")
        text = LONLAT
    if not text or not (parse_crs(text).is_projected or parse_crs(text).is_geographic):
        raise StudyError(f'{header.name} states no CRS. Add the one it is in, as in crs = "EPSG:32648".')
    crs, (_, y) = parse_crs(text), header.transform @ (header.shape[1] / 2, header.shape[0] / 2)
    if crs.is_geographic and abs(y * crs.axis_info[0].unit_conversion_factor) > math.pi / 2:
        raise StudyError(
            f"{header.name} is said to be in {crs.name}, in degrees, but lies at y = {y:.0f}. "
            "Set `crs` to the projected CRS that it is really in."
        )
    return sys.intern(text)  # thousands of tiles then pickle one copy
