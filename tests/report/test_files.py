import copy
import html
import io
import re
from dataclasses import replace
from xml.etree import ElementTree

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
from PIL import Image
from rio_cogeo import cog_validate

from ecogeo_dask.report import files
from ecogeo_dask.report.csv_files import as_csv
from ecogeo_dask.report.factor_names import factor_label
from ecogeo_dask.report.text.headline import headline
from ecogeo_dask.report.text.methods import methods
from ecogeo_dask.report.text.page_tables import page_tables
from tests.report import awkward
from tests.report.coarse import coarse_figures

pytestmark = pytest.mark.slow

FIGURES = """zones runout probability inventory effects factors members trust driver contributions drivers dependence
importance elimination frequency_ratios zones_by scores roc reliability rate_curves pixel_statistics
correlations""".split()  # noqa: SIM905


def words_of(results):
    page = results.folder.read("report.html").decode()
    return html.unescape(re.sub("<[^>]*>", "", page[page.index("<body>") : page.index("</main>")]))


def test_every_figure_is_in_the_page_and_at_print_quality(hills):
    page = (hills.out / "report.html").read_text("utf-8")
    assert sorted(path.name for path in (hills.out / "figures").iterdir()) == sorted(
        f"{name}.{kind}" for name in FIGURES for kind in ("png", "pdf")
    )
    for name in FIGURES:
        with Image.open(hills.out / "figures" / f"{name}.png") as image:
            assert image.info["dpi"][0] > 299 and image.width >= 700
        pdf = (hills.out / "figures" / f"{name}.pdf").read_bytes()
        assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf and b"CreationDate" not in pdf and b"/FontFile2" in pdf
        assert f'id="figure-{name}"' in page
    assert {path.stem for path in (hills.out / "tables").iterdir()} == set(hills.results.tables)


def test_the_page_gives_the_runs_figures_and_cautions(hills):
    summary, words = hills.results.summary, words_of(hills.results)
    auc = summary["scores"]["spatial"]["stack"]["auc"]
    assert f"spatial AUC {auc['mean']:.2f} ± {auc['sd']:.2f}" in words
    assert all(f"{zone['share']:.1%}" in words for zone in summary["zones"] if zone["share"] > 0.001)
    assert re.search(r"shaped most by (slope|steepness around).*susceptibility rises with \1", words)
    assert "The score is relative" in words and "Slides per km²" in words and "What the low zones miss" in words
    assert (
        "Dominant factor (150 m grid)" in (hills.out / "report.html").read_text("utf-8")
        and "coarser than the map" in words
    )
    assert all(text in words for text in [*summary["notes"], *summary["inputs"].values(), awkward.TITLE])


def test_labels_from_rules_get_the_score_without_their_factors(demos):
    summary, words = demos["quality"].summary, words_of(demos["quality"])
    scores = (summary[key]["spatial"][summary["model"]] for key in ("scores", "scores_without_rule_factors"))
    full, rest = (score["auc"]["mean"] for score in scores)
    assert f"{full:.2f} with all factors and {rest:.2f} without those" in words
    assert all(factor_label(summary, name) in headline(summary)[-1].text for name in summary["samples"]["rule_factors"])
    assert "The score is relative" not in words


def test_methods_follow_the_settings_and_list_what_they_cite(hills, demos):
    paragraphs, references = methods(hills.results.findings())
    text = " ".join(paragraphs)
    assert "3 spatial folds" in text and "2 stratified" in text and "eliminated" in text and "tuned" not in text
    assert "spread evenly" in text and "two negatives for each positive" in text
    cited = {(name, year) for name, year in re.findall(r"[(;] ?([A-Z][\w'-]+)[^();]* (\d{4})\)", text)}
    assert cited == {(work.full.split(",")[0], re.search(r"\d{4}", work.full)[0]) for work in references}
    text = " ".join(methods(demos["quality"].findings())[0])
    assert "spread evenly" not in text and "two negatives" not in text
    assert "fishnet" in text and "ndvi ≥" in text and "eliminated" not in text


def test_styles_colour_each_raster_as_its_own_table_does(hills):
    for raster in hills.out.glob("*.tif"):
        assert cog_validate(raster, quiet=True)[0]
        assert ElementTree.parse(raster.with_suffix(".qml")).find("pipe/rasterrenderer") is not None
    entries = ElementTree.parse(hills.out / "zones.qml").findall(".//paletteEntry")
    assert [entry.get("label") for entry in entries] == awkward.ZONES
    with rasterio.open(hills.out / "zones.tif") as raster:
        colours = raster.colormap(1)
    assert [e.get("color") for e in entries] == [f"#{bytes(colours[int(e.get('value'))][:3]).hex()}" for e in entries]


def test_danger_is_red_in_both_recipes(demos):
    for recipe, worst in {"landslide": "high", "quality": "poor"}.items():
        style = ElementTree.fromstring(demos[recipe].folder.read("zones.qml"))
        red, green, blue = bytes.fromhex(style.find(f".//paletteEntry[@label='{worst}']").get("color")[1:])
        assert red > 3 * max(green, blue)


def test_the_style_of_the_cells_names_their_zones(demos):
    folder = demos["quality"].folder
    renderer = ElementTree.fromstring(folder.read("cells.qml")).find("renderer-v2")
    labels = {int(category.get("value")): category.get("label") for category in renderer.iter("category")}
    cells = gpd.read_file(folder.path("cells.gpkg")).dropna(subset="zone_name")
    assert list(cells[renderer.get("attr")].map(labels)) == list(cells["zone_name"])


def test_tables_keep_formulas_as_text(hills):
    assert list(pd.read_csv(hills.out / "tables/zones.csv")["name"]) == [
        f"'{name}" if name == awkward.FORMULA else name for name in awkward.ZONES
    ]
    table = pd.DataFrame({"=head": ["@sum", "-5", "-0.3 to 0.2", "-1+1"], "number": [-1.5, 2, 3, 4]})
    again = pd.read_csv(io.BytesIO(as_csv(table)))
    assert list(again["'=head"]) == ["'@sum", "-5", "'-0.3 to 0.2", "'-1+1"]
    assert list(again["number"]) == list(table["number"])


def test_a_long_table_is_written_in_parts_as_pandas_would_write_it_whole():
    table = pd.DataFrame({"n": range(4500), "value": np.linspace(0, 1, 4500, dtype="float32"), "rock": "tuff"})
    table.loc[4400, ["value", "rock"]] = np.nan, "đá, vôi"
    assert as_csv(table) == table.to_csv(index=False, lineterminator="\n").encode("utf-8-sig")


def test_the_same_findings_give_the_same_bytes_on_other_workers(hills, client):
    findings = hills.results.findings()
    drawn = files.report_files(replace(findings, summary=findings.summary | {"stages": {}}))
    assert [name for name, content in drawn.items() if content != (hills.out / name).read_bytes()] == []


def test_a_rerun_draws_nothing(hills, monkeypatch):
    monkeypatch.delattr(files, "report_files")
    (hills.out / "probability.tif").unlink()
    before = hills.results.summary["files"]
    assert hills.run(until="report", tile=None, **hills.sections).summary["files"] == before
    assert all((hills.out / name).exists() for name in before)


@coarse_figures()
def test_a_saved_model_without_an_elevation_gets_a_report(hills, tmp_path):
    factors = 'height = { kind = "continuous", source = "dem.tif" }'
    options = {"factors": factors, "model": 'learners = ["logistic_regression"]', "name": "other.toml"}
    model = hills.run(tmp_path / "trained", until="model", **options).model
    results = hills.run(tmp_path / "mapped", until="report", saved=model, labels="", **options)
    words = words_of(results)
    assert results.findings().elevation is None
    assert "The score is relative" in words and "robabilit" not in words.replace("probability.pdf", "")
    assert "Not validated here" in words and "AUC" not in words and "Dropped or assumed" in words


@coarse_figures()
def test_one_factor_and_empty_zones_get_a_report(hills, tmp_path):
    factors = 'rock = { kind = "categorical", source = "geology.gpkg", field = "unit" }'
    options = {"factors": factors, "model": 'learners = ["logistic_regression"]', "name": "one.toml"}
    options |= {"grid": "resolution = 30", "more": "[zones]\nbreaks = [0.9996, 0.9998]"}
    words = words_of(hills.run(tmp_path, until="report", **options))
    assert "· 1 factor ·" in words and "0.9996–0.9998" in words
    assert (
        "on the map, “low”, covers" in words
        and re.search(r"low\s*100.0%\s*100.0%", words)
        and "No place falls in “moderate”" in words
    )


def test_methods_tell_of_a_tuned_vote_on_units(hills):
    findings = hills.results.findings()
    summary = copy.deepcopy(findings.summary) | {"model": "vote", "tuned": {"lightgbm": {"learning_rate": 0.123456}}}
    summary["settings"]["model"] |= {"tune": True, "trials": 1}
    summary["zoning"] = {"method": "quantile", "shares": None}
    summary["validation"]["spatial"] = "knndm"
    summary["grid"]["support"], summary["drivers_map"]["coarser"] = "units", False
    findings = replace(findings, summary=summary)
    text = " ".join(methods(findings)[0])
    for words in ["mean probability of", "1 trial of", "Linnenbrink", "equal areas", "for every unit"]:
        assert words in text
    assert [["LightGBM", "learning_rate = 0.1235"]] in [listing.rows for listing in page_tables(findings)]


def test_the_page_leaves_room_for_its_map_when_its_figures_take_all_they_may(hills):
    bare = re.sub(rb"[\w+/=]{200,}", b"", (hills.out / "report.html").read_bytes())
    assert len(bare) + files.ALLOWANCE * 4 / 3 + 8e6 < files.PAGE_BYTES < 15e6


def test_every_file_that_the_page_names_is_a_link_to_it(hills, demos):
    for results in (hills.results, *demos.values()):
        page = results.folder.read("report.html").decode().partition("</main>")[0]
        links = set(re.findall(r'href="(?!#|data:|https:)([^"]+)"', page))
        assert links >= {name for name in results.summary["files"] if name.startswith("figures/")}
        assert links >= set(re.findall(r"(?:tables|figures)/\w+\.\w+|exposure.gpkg", words_of(results)))
        assert all(results.folder.has(link) for link in links)
        assert page.count("doi:") == page.count('href="https://doi.org/10.') > 0


def test_slides_by_zone_are_counted_once(hills):
    counts = [zone["slides"] for zone in hills.results.summary["zones"]]
    table = re.search(r'<table class="zones">.*?</table>', (hills.out / "report.html").read_text("utf-8"), re.DOTALL)
    assert [int(re.findall("<td>(.*?)</td>", row)[2]) for row in table[0].split("<tr>")[2:]] == counts
    held_out = next(table for table in page_tables(hills.results.findings()) if table.name == "zone_ratios")
    assert "Count" not in held_out.heads and "held-out" in held_out.heads[1]


def test_the_leading_classes_are_named(hills):
    summary = copy.deepcopy(hills.results.summary)
    summary["tables"]["drivers"] = {"factor": ["rock"], "mean_abs": [1], "share": [1], "direction": [None]}
    effects = {"factor": ["rock"] * 11, "class": [*"aaaaabbbbb", "rare"], "contribution": [*[-1] * 5, *[2] * 5, 9]}
    summary["tables"]["contributions"] = effects
    assert "susceptibility is highest for “b” and lowest for “a”" in str(headline(summary))
