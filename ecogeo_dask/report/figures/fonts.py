"""Fonts for names in any script: matplotlib's own, and then whichever of the machine's have what it lacks."""

import io
import json
from functools import cache
from pathlib import Path

import matplotlib
from matplotlib import font_manager, ft2font

from ecogeo_dask.raster.folder import Folder
from ecogeo_dask.report.findings import Findings

_OWN = "DejaVu Sans"
_SLIM = "DejaVu Sans, slim"
_USUAL = [*range(0x20, 0x7F), *range(0xA0, 0x100), *map(ord, "−–≤≥…")]


def characters_of(findings: Findings) -> str:
    """All characters beyond ASCII that a figure may have to show."""
    summary = findings.summary
    named = [summary["factors"], summary["zones"], summary["tables"].get("zones_by")]
    named += [list(layer.legend.classes.values()) for layer in findings.factors.values()]  # cells may lack some
    return "".join(sorted({c for c in json.dumps(named, ensure_ascii=False) if not c.isascii() and c.isprintable()}))


def families_for(characters: str) -> list[str]:
    return _search(characters)[0]


def without_a_font(characters: str) -> str:
    return _search(characters)[1]


def slim_family() -> str:
    """The usual characters of matplotlib's font, as a family to name first.

    Each PDF embeds the glyphs that it uses. Cutting them from the whole font takes as long as drawing the figure.
    """
    path = Path(matplotlib.get_cachedir(), f"ecogeo-slim-{matplotlib.__version__}.ttf")
    if not path.exists():
        Folder.at(path.parent).write(path.name, _slimmed(_own_file("")))
    for file, weight in [(path, 400), (_own_file("-Bold"), 700)]:
        entry = font_manager.FontEntry(str(file), name=_SLIM, weight=weight, size="scalable")
        if entry not in font_manager.fontManager.ttflist:
            font_manager.fontManager.ttflist.append(entry)
    return _SLIM


def _own_file(style: str) -> Path:
    return Path(matplotlib.get_data_path(), "fonts", "ttf", f"DejaVuSans{style}.ttf")


def _slimmed(path: Path) -> bytes:
    from fontTools import subset

    options = subset.Options(glyph_names=True, recommended_glyphs=True, notdef_outline=True, legacy_kern=True)
    options.drop_tables += ["FFTM", "MATH"]
    options.layout_scripts = ["DFLT", "latn"]
    cutter = subset.Subsetter(options)
    cutter.populate(unicodes=_USUAL)
    with subset.load_font(str(path), options) as font:
        cutter.subset(font)
        font.save(content := io.BytesIO())
    return content.getvalue()


@cache
def _search(characters: str) -> tuple[list[str], str]:
    """The families to try in turn, and the characters that none has."""
    families: list[str] = []
    lacking = set(characters)
    upright = {
        font.name
        for font in font_manager.fontManager.ttflist
        if font.style == "normal" and font.weight in (400, "normal") and not font.name.startswith("Last Resort")
    }
    for family in [_OWN, *sorted(upright, key=lambda name: ("Sans" not in name, name))]:
        if family == _OWN or lacking:
            font = ft2font.FT2Font(font_manager.findfont(font_manager.FontProperties(family=[family])))
            found = {character for character in lacking if font.get_char_index(ord(character))}
            families += [family] * bool(found or not families)
            lacking -= found
    return families, "".join(sorted(lacking))
