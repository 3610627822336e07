"""report.html in Chromium, as a reader uses it: on a desk with mouse and keys, and on a phone by touch."""

import re

import numpy as np
import pyproj
import pytest
import rasterio

from tests.browser import DESK, PHONE, middle_of_map, read_out, search, state, touch
from tests.report import awkward

pytestmark = pytest.mark.slow

RECIPES = pytest.mark.parametrize("recipe", ["landslide", "quality"])
LABEL_FITS = "bar => bar.scrollWidth <= bar.clientWidth"


@pytest.fixture
def visit(open_page):
    return lambda results, device: open_page(f"file://{results.folder.path('report.html')}", device)


def one_place_in_each_zone(results):
    """Yield the x, y, zone's name and score of a pixel of each zone, from the GeoTIFFs."""
    with (
        rasterio.open(results.folder.path("zones.tif")) as file,
        rasterio.open(results.folder.path("probability.tif")) as score,
    ):
        zones, scores = file.read(1), score.read(1)
        for code in np.unique(zones[zones > 0]):
            row, column = (places := np.argwhere(zones == code))[len(places) // 2]
            yield *map(float, file.xy(row, column)), results.summary["zones"][code - 1]["name"], scores[row, column]


def check_first_screen(page, recipe):
    caution = page.locator("#finding .caution").first
    assert {"landslide": "The score is relative", "quality": "come from rules"}[recipe] in caution.inner_text()
    assert "zone on the map" in page.locator("#finding p").first.inner_text()
    assert caution.evaluate("box => box.getBoundingClientRect().bottom < innerHeight")
    assert "robabilit" not in page.inner_text("#summary") + page.inner_text("#map")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


@RECIPES
def test_with_mouse_and_keyboard(demos, visit, recipe):
    page = visit(results := demos[recipe], DESK)
    check_first_screen(page, recipe)
    middle, whole = middle_of_map(page), state(page)
    page.mouse.move(*middle)
    top = page.evaluate("scrollY")
    page.mouse.wheel(0, 100)
    page.wait_for_function("top => scrollY > top + 99", arg=top)
    assert state(page) == whole
    page.keyboard.down("Control")
    page.mouse.wheel(0, -200)
    page.keyboard.up("Control")
    page.wait_for_function("scale => map.ecomap.state().scale < scale", arg=whole["scale"])
    zoomed = state(page)
    page.mouse.down()
    page.mouse.move(middle[0] - 60, middle[1], steps=3)
    page.mouse.up()
    dragged = state(page)
    assert dragged["x"] > zoomed["x"]
    page.keyboard.press("ArrowUp")
    page.wait_for_function("y => map.ecomap.state().y > y", arg=dragged["y"])

    to_degrees = pyproj.Transformer.from_crs(results.summary["grid"]["crs"], "EPSG:4326")
    for x, y, zone, score in one_place_in_each_zone(results):
        latitude, longitude = to_degrees.transform(x, y)
        assert search(page, f"{latitude:.6f}, {longitude:.6f}")["place"] == pytest.approx([x, y], abs=1)
        page.click(".ecomap-close")
        middle_of_map(page)
        page.mouse.click(*page.evaluate("([x, y]) => map.ecomap.view.toScreen(x, y)", [x, y]))
        text = read_out(page)
        assert text.startswith(f"{zone}\n") and "The zone is read from a pixel of" in text
        assert float(re.search(r"([\d.]+)° [NS]", text)[1]) == pytest.approx(abs(latitude), abs=1e-3)
        assert float(re.search(r"Relative score\D+([\d.]+)", text)[1]) == pytest.approx(score, abs=1 / 60)
    page.click(".ecomap-close")
    page.press(".ecomap-view", "Enter")
    assert read_out(page).startswith(f"{zone}\n")
    page.select_option(".ecomap-layer", label="Lithology")
    assert "Sandstone" in page.inner_text(".ecomap-legend") and "Lithology" in read_out(page)
    search(page, "1, 2")
    assert "outside the map" in page.inner_text(".ecomap-answers")

    page.emulate_media(media="print")
    page.set_viewport_size({"width": 688, "height": 935})  # within the margins of both A4 and Letter
    plates = page.eval_on_selector_all(
        ".plate", "all => all.map(e => [e.offsetHeight, getComputedStyle(e).breakInside])"
    )
    assert all(height < 880 and rule == "avoid" for height, rule in plates) and page.is_hidden("#map")
    assert page.evaluate("document.documentElement.scrollWidth") == 688


@RECIPES
def test_by_touch_on_a_phone(demos, visit, recipe):
    page = visit(results := demos[recipe], PHONE)
    check_first_screen(page, recipe)
    whole = state(page)
    pinched = touch(page, [(-20, 0), (-90, 0)], [(20, 0), (90, 0)])
    assert pinched["scale"] < whole["scale"] / 1.9 and page.evaluate("visualViewport.scale") == 1
    assert (pinched["x"], pinched["y"]) == pytest.approx((whole["x"], whole["y"]), abs=4 * whole["scale"])

    x, y, zone, _ = next(one_place_in_each_zone(results))
    page.evaluate(
        "([x, y, scale]) => map.ecomap.view.goTo(x, y, scale)", [x, y, results.summary["grid"]["resolution"] / 8]
    )
    page.touchscreen.tap(*middle_of_map(page))
    page.wait_for_selector(".ecomap-heading")
    assert read_out(page).startswith(f"{zone}\n")

    before = state(page)
    page.set_viewport_size({"width": 667, "height": 375})
    page.set_viewport_size(PHONE["viewport"])
    assert state(page)["scale"] == before["scale"] and state(page)["x"] == pytest.approx(x, abs=3 * before["scale"])
    middle_of_map(page)
    before, top = state(page), page.evaluate("scrollY")
    assert touch(page, [(0, 80), (0, -80)]) == before
    page.wait_for_function("top => scrollY > top", arg=top)


def test_awkward_names_stay_text_and_a_district_is_found(hills, visit):
    page = visit(hills.results, PHONE)
    assert page.title() == page.inner_text("h1") == awkward.TITLE
    assert page.locator("script").count() == 3
    assert page.locator("table.zones td.text").all_inner_texts() == awkward.ZONES
    state(page)
    assert sorted(page.locator(".ecomap-label span").all_text_contents()) == sorted(awkward.ROCKS[:2])
    found = search(page, awkward.SCRIPT)
    assert (found["x"], found["y"]) == pytest.approx(
        hills.results.districts()[awkward.SCRIPT].centroid.coords[0], abs=30
    )
    page.select_option(".ecomap-layer", label="Rock")
    assert set(page.locator(".ecomap-legend li").all_inner_texts()) == {*awkward.ROCKS, "no data"}
    page.press(".ecomap-view", "Enter")
    assert "Leading reason" in (text := read_out(page)) and any(f"Rock\t{name}" in text for name in awkward.ROCKS)
    with rasterio.open(hills.out / "runout.tif") as file:
        x, y = file.xy(*np.argwhere(file.read(1) == 1)[0])
    search(page, f"{x}, {y}")
    assert "Debris from the slopes above can reach here" in read_out(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_the_scale_bar_holds_its_label_at_any_scale(demos, visit):
    page = visit(demos["landslide"], DESK)
    whole, bar = state(page), page.locator(".leaflet-control-scale-line")
    for scale in np.geomspace(whole["scale"] / 10, whole["scale"], 25):
        page.evaluate("place => map.ecomap.view.goTo(...place)", [whole["x"], whole["y"], scale])
        assert bar.evaluate(LABEL_FITS), bar.inner_text()
