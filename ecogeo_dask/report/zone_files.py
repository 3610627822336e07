"""Write zone polygons with their colours, as a GeoPackage or a KMZ. Each writer returns their number."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from xml.sax.saxutils import escape

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pyproj
import shapely

from ecogeo_dask.maps.generalising import GeneralisedZones
from ecogeo_dask.report.style.qgis import NOT_IN_XML, polygon_style
from ecogeo_dask.report.style.schemes import Classes
from ecogeo_dask.sources.vector.geometry import project_points
from ecogeo_dask.sources.warp.projection import LONLAT, horizontal

_OPACITY = "a0"  # in a KML colour, so that the ground shows through
_LONGEST_EDGE = 1000  # metres, so that a straight edge keeps its course in degrees


def write_geopackage(path: Path, zones: GeneralisedZones, scheme: Classes, title: str) -> int:
    """The style is kept inside the file, in the table in which QGIS looks for it."""
    count = 0

    def append(shapes: np.ndarray, code: int, name: str) -> None:
        columns = {"zone": np.int32(code), "zone_name": name, "area_km2": shapely.area(shapes) / 1e6}
        table = gpd.GeoDataFrame(columns, geometry=shapes, crs=zones.grid.crs)
        table.to_file(path, layer="zones", driver="GPKG", append=path.exists(), VERSION="1.2", geometry_type="Polygon")

    place = {"f_table_catalog": "", "f_table_schema": "", "f_table_name": "zones", "f_geometry_column": "geom"}
    style = {"styleName": "zones", "styleQML": polygon_style(scheme).decode(), "styleSLD": ""}
    about = {"useAsDefault": True, "description": title, "owner": "", "ui": "", "update_time": ""}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*extension", RuntimeWarning)  # of a draft's name
        for code, name in zip(scheme.codes, scheme.names, strict=True):
            for shapes in zones.polygons(code):
                append(shapes, code, name)
                count += len(shapes)
        pyogrio.write_dataframe(pd.DataFrame([place | style | about]), path, "layer_styles", "GPKG", append=True)
    return count


def write_kmz(path: Path, zones: GeneralisedZones, scheme: Classes, title: str) -> int:
    """Each zone is a folder, which a reader can hide."""
    count, crs = 0, horizontal(zones.grid.crs)
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=4) as archive,
        io.TextIOWrapper(archive.open("doc.kml", "w"), "utf-8") as file,
    ):
        file.write('<?xml version="1.0" encoding="UTF-8"?>\n<kml xmlns="http://www.opengis.net/kml/2.2">\n')
        file.write(f"<Document>{_name(title)}\n")
        for code, colour in zip(scheme.codes, scheme.palette, strict=True):
            fill = f"<color>{_OPACITY}{colour[::-1].tobytes().hex()}</color><outline>0</outline>"
            file.write(f'<Style id="zone{code}"><PolyStyle>{fill}</PolyStyle></Style>\n')
        for code, name in zip(scheme.codes, scheme.names, strict=True):
            file.write(f"<Folder>{_name(name)}\n")
            for shapes in zones.polygons(code):
                start = f"<Placemark>{_name(name)}<styleUrl>#zone{code}</styleUrl>"
                file.writelines(f"{start}{polygon}</Placemark>\n" for polygon in _polygons(shapes, crs))
                count += len(shapes)
            file.write("</Folder>\n")
        file.write("</Document></kml>\n")
    return count


def _name(text: str) -> str:
    return f"<name>{escape(NOT_IN_XML.sub(' ', text))}</name>"


def _polygons(shapes: np.ndarray, source: pyproj.CRS) -> Iterator[str]:
    """Each polygon in KML. Rings are projected on their own, since checking a large polygon takes far longer."""
    rings, owners = shapely.get_rings(shapely.orient_polygons(shapes), return_index=True)
    rings = shapely.segmentize(rings, _LONGEST_EDGE)
    points = project_points(shapely.get_coordinates(rings), source, horizontal(LONLAT))
    each = iter(np.split(points, np.cumsum(shapely.get_num_coordinates(rings))[:-1]))
    for count in np.bincount(owners):
        shell = _ring("outerBoundaryIs", next(each))
        holes = "".join(_ring("innerBoundaryIs", hole) for hole in islice(each, count - 1))
        yield f"<Polygon>{shell}{holes}</Polygon>"


def _ring(role: str, points: np.ndarray) -> str:
    text = ("%.7f,%.7f " * len(points) % tuple(points.ravel().tolist())).rstrip()
    return f"<{role}><LinearRing><coordinates>{text}</coordinates></LinearRing></{role}>"
