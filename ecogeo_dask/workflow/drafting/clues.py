"""What names and bare coordinates say of a file."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ecogeo_dask.sources.headers import LONLAT
from ecogeo_dask.sources.inventory import fitting_crs
from ecogeo_dask.sources.projection import box_of, parse_crs, project

ANY_CRS = "EPSG:3857"  # lets a file that states none be read as it is

# Each is looked for at the start of a word.
_WORDS = {
    "derived": "slope|aspect|curv|twi|spi\\b|tpi|hillshade|shade|rough|relief|flow|dist|坡",
    "elevation": "dem\\b|dtm|dsm|dgm|mnt|elev|altitud|height|srtm|nasadem|astgtm|alos|aw.d|globe|etopo|gmted|.*高程",
    "classes": "land ?use|land ?cover|lulc|lucc|clc|corine|worldcover|litho|geol|soil|class|strata|.*岩性|.*土地利用",
    "population": "pop|gpw|ppp|worldpop|.*人口",
    "density": "dens|.*密度|area",
    "inventory": "(non?)?(land)?slide|lsl|inventor|label|sample|debris|rockfall|frane|.*滑坡",
    "negative": "non?\\b|non?(land)?slide|neg|absen|stable|非",
    "boundary": "bound|mask|aoi|roi\\b|study ?area|outline|border|extent|watershed|.*边界|.*研究区",
    "districts": "provinc|district|count(y|ies)|municip|admin|adm\\b|commune|concelho|states?\\b|.*行政",
    "units": "slope ?unit|su\\b",
    "name": "name|nom|.*名",
    "class field": "unit|litho|class|type|geo ?name|rock|formation|soil|group|code|name",
    "label field": "label|class|target|status|lsl|(land)?slide|ls\\b|presence|occur|.*滑坡",
    "bookkeeping": "(object|f|g|u)?id\\b|cat\\b|area|perim|shape|length",
}


def words(name: str) -> str:
    """A name as lower-case words with spaces between, and without digits."""
    return " ".join(re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def says(name: str, what: str) -> bool:
    return re.search(rf"\b({_WORDS[what]})", words(name)) is not None


def clue(path: Path, top: Path) -> str:
    """The part of a path that may say what the file is: its name, after its folder's unless that is the top one."""
    return path.stem if top in (path, path.parent) else f"{path.parent.name} {path.stem}"


@dataclass
class Whereabouts:
    """Where the files that state a CRS lie, by which to guess that of the others."""

    crss: dict[str, None] = field(default_factory=dict)
    box: tuple[float, float, float, float] | None = None  # of the smallest of them, in degrees

    def learn(self, x: np.ndarray, y: np.ndarray, crs: str) -> None:
        self.crss[crs] = None
        box = box_of(*project(x, y, crs, LONLAT))
        if box and _area(box) and (not self.box or _area(box) < _area(self.box)):
            self.box = box

    def guess(self, points: np.ndarray) -> tuple[dict[str, str], str]:
        """The key `crs`, if one is likely, and a remark on it."""
        crs = fitting_crs(points, LONLAT, self.box, list(self.crss)[:10]) if self.box else None
        if crs:
            code = ":".join(crs.to_authority() or ()) or crs.to_wkt()
            return {"crs": code}, f"guess: it states no CRS, and in {crs.name} it lies on the other files"
        if (np.abs(points) <= (360, 90)).all():
            return {"crs": LONLAT}, f"guess: it states no CRS, and looks like degrees of {parse_crs(LONLAT).name}"
        return {}, 'it states no CRS: add the one it is in, as in crs = "EPSG:32648"'


def _area(box: tuple[float, float, float, float]) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


def joined(*remarks: str) -> str:
    return "; ".join(filter(None, remarks))
