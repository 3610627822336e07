"""Which files a source names, what lies beside them, and whether they have changed."""

import glob
import hashlib
import os
import posixpath
import re
from collections.abc import Iterable
from functools import partial
from typing import Any, Literal
from urllib.parse import urlsplit

from ecogeo_dask.parallel import retrying
from ecogeo_dask.raster.folder import filesystem, is_remote, on_storage, shown, storage_call
from ecogeo_dask.study.errors import StudyError, suggestion
from ecogeo_dask.study.sections import Reading

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
VECTOR_SUFFIXES = (".shp", ".zip", ".gpkg", ".geojson", ".json", ".kml", ".kmz", ".fgb", ".gml", ".gdb")
UNREAD_SHEETS = (".xls", ".ods")  # refused as spreadsheets, not as rasters
_BESIDE_SHAPEFILE = ("cpg", "dbf", "prj", "shx")
# A GeoPackage that is open in QGIS keeps its latest edits in the -wal file.
_SIDECARS = re.compile(rf"\.({'|'.join(_BESIDE_SHAPEFILE)})|-wal", re.IGNORECASE)
_ONE_LAYER = (".tif", ".tiff", ".vrt", ".img", ".asc", ".bil", ".hgt", ".jp2")
_NOUNS = {"table": "a table", "vector": "a vector file", "raster": "a raster"}
_HASHED_BYTES = 2**21


def has_suffix(url: str, *suffixes: str) -> bool:
    return shown(url).lower().rstrip("/").endswith(suffixes)


def file_name(url: str) -> str:
    return os.path.basename(shown(url).rstrip("/"))


def sibling(url: str, relative: str) -> str:
    """The file at a path from another file's folder. A URL keeps its query, which may be what grants access."""
    if not is_remote(url):
        return os.path.normpath(os.path.join(os.path.dirname(url), relative))
    parts = urlsplit(url)
    return parts._replace(path=posixpath.normpath(posixpath.join(posixpath.dirname(parts.path), relative))).geturl()


def content(url: str) -> bytes:
    fs, path = filesystem(url)
    return storage_call(url, fs.cat_file, path)


def exists(url: str) -> bool:
    """Whether a file is there. A server that fails is not taken for one that has no such file."""
    fs, path = filesystem(url)
    try:
        storage_call(url, fs.info, path)
    except (FileNotFoundError, PermissionError):
        return False
    return True


def file_type(url: str) -> Literal["table", "vector", "raster"]:
    return "table" if has_suffix(url, *TABLE_SUFFIXES) else "vector" if has_suffix(url, *VECTOR_SUFFIXES) else "raster"


def refuse_idle_keys(reading: Reading, paths: list[str]) -> None:
    """Refuse the keys that none of a source's files would heed."""
    names, types = [shown(path).lower() for path in paths], set(map(file_type, paths))
    what = f"{shown(paths[0])} is {_NOUNS[file_type(paths[0])]}"
    if "table" not in types:
        reading.refuse(["x", "y"], what)
    if not any(name.endswith(".xlsx") for name in names):
        reading.refuse(["sheet"], f"{shown(paths[0])} is no workbook")
    if all(name.endswith(TABLE_SUFFIXES + _ONE_LAYER) for name in names):
        reading.refuse(["layer"], f"{shown(paths[0])} has no layers")
    if "raster" not in types:
        reading.refuse(["band"], what)
        if not reading.field:
            reading.refuse(["nodata", "scale", "offset"], f"{what}, and no `field` of it is read")
    elif types == {"raster"} and not names[0].endswith(UNREAD_SHEETS):
        reading.refuse(["field", "encoding"], what)


def expand(patterns: Iterable[str]) -> list[str]:
    """The files that paths, URLs and globs name, in the order given and each glob's sorted."""
    return list(dict.fromkeys(path for pattern in patterns for path in _matches(pattern)))


def _matches(pattern: str) -> list[str]:
    if is_remote(pattern):
        return _remote_matches(pattern)
    pattern = pattern.removeprefix("file://")
    if os.path.exists(pattern):
        return [pattern]
    # The part that exists is no pattern, though a folder's name may hold brackets.
    folder = os.path.dirname(pattern)
    while folder and not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    rest = pattern[len(folder) :].lstrip("/\\")
    if found := glob.glob(rest, root_dir=folder or None, recursive=True):
        return sorted(os.path.join(folder, name) for name in found)
    if glob.has_magic(rest):
        raise StudyError(f"no file matches {pattern}. Check the pattern; paths start from the study file's folder.")
    beside = sorted(os.listdir(folder or "."))
    hint = suggestion(rest.partition("/")[0], beside) if beside else ""
    raise StudyError(f"{pattern} does not exist. Paths start from the study file's folder. {hint}".strip())


def would_match(pattern: str, path: str) -> bool:
    """Whether a pattern takes in a file that need not exist yet. Both start from the same folder, or are URLs."""
    from fsspec.utils import glob_translate

    def beyond_wildcards(text: str) -> list[str]:
        return [part for part in text.split("/") if part.startswith(".") or part.endswith(":")]

    plain = "/".join(part if part == "**" else re.sub(r"\*+", "*", part) for part in pattern.split("/"))
    return beyond_wildcards(pattern) == beyond_wildcards(path) and bool(re.match(glob_translate(plain), path))


def _remote_matches(pattern: str) -> list[str]:
    try:
        if glob.has_magic(pattern) and not pattern.startswith("http"):
            matches = on_storage(pattern, lambda fs, path: fs.glob(path))
            found = [f"{pattern.partition('://')[0]}://{match}" for match in sorted(matches)]
        else:
            found = [pattern] if on_storage(pattern, lambda fs, path: fs.info(path)) else []
    except (FileNotFoundError, PermissionError):
        found = []
    if not found:
        raise StudyError(f"nothing can be read at {shown(pattern)}. Check the address and your credentials.")
    return found


def with_sidecars(url: str) -> list[str]:
    """A vector file and those beside it that belong to it; or all the files of a data set that is a folder."""
    if not url.startswith(("http://", "https://")):
        return on_storage(url, partial(_with_sidecars, url))
    if not has_suffix(url, ".shp"):
        return [url]
    # A web server lists nothing, so it is asked for each name.
    stem, suffix = os.path.splitext(file_name(url))
    beside = (sibling(url, f"{stem}.{other.upper() if suffix.isupper() else other}") for other in _BESIDE_SHAPEFILE)
    return [url, *(other for other in beside if retrying(exists, other))]


def _with_sidecars(url: str, fs: Any, path: str) -> list[str]:
    prefix = url.partition("://")[0] + "://" if is_remote(url) else ""
    if fs.isdir(path):
        return [prefix + found for found in sorted(fs.find(path))]
    folder, _, name = path.rpartition("/")
    stem = os.path.splitext(name)[0]
    beside = (found.rpartition("/")[2] for found in fs.ls(folder, detail=False)) if prefix else os.listdir(folder)
    sidecars = [
        other
        for other in beside
        if other.startswith(stem) and any(_SIDECARS.fullmatch(other, len(start)) for start in (stem, name))
    ]
    return [url, *(f"{prefix}{folder}/{other}" for other in sorted(sidecars))]


def fingerprint(url: str) -> str:
    """A mark that changes when the file does: from its content if it is small, else from its size and date."""
    info = on_storage(url, lambda fs, path: fs.info(path))
    if is_remote(url):
        marks = ("size", "ETag", "etag", "Last-Modified", "LastModified", "last_modified", "generation")
        content = repr([str(info.get(mark)) for mark in marks]).encode()
    elif info["size"] <= _HASHED_BYTES:
        content = on_storage(url, lambda fs, path: fs.cat_file(path))
    else:
        content = repr((info["size"], info["mtime"])).encode()
    return hashlib.sha256(content).hexdigest()[:16]
