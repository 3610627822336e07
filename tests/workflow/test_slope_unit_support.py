"""A study on slope units, against the Python function and sums by NumPy."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from rasterio import features

import ecogeo_dask as eg
from ecogeo_dask.learn.diagnostics.autocorrelation import autocorrelation
from ecogeo_dask.report.text.headline import headline
from ecogeo_dask.support import drawn_units
from ecogeo_dask.support.neighbours import unit_neighbours
from tests.workflow.hills import Hills, at, box, read
from tests.workflow.test_runout_and_exposure import EXPOSURE, settled

MORE = '[zones]\nmethod = "quantile"\nby = { source = "halves.gpkg", field = "name" }\n[runout]\nangle = 12'
SECTIONS = {"grid": 'units = { of = "elevation", area = 40000 }', "model": 'learners = ["logistic_regression"]'}


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    hills = Hills(tmp_path_factory.mktemp("units"))
    hills.vector("halves.gpkg", [box(0, 0, 150, 80), box(0, 80, 150, 170)], name=["West", "East"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(drawn_units, "PATCH", 50)
        patch.setattr(drawn_units.DrawnUnits, "rows_at_a_time", 100)
        results = hills.run(more=MORE, **SECTIONS)
        hills.run(hills.folder / "again", tile=100, more=MORE, **SECTIONS)
    cells = gpd.read_file(hills.out / "cells.gpkg")
    shapes = zip(cells.geometry, cells["id"], strict=True)
    return (
        hills,
        results,
        cells,
        features.rasterize(shapes, results.runout.shape, transform=results.runout.rio.transform()),
    )


def test_units_fill_the_region_and_hold_the_summaries_of_their_pixels(mapped):
    hills, results, cells, numbers = mapped
    pixels = pd.DataFrame({name: results.factors[name].values[numbers > 0] for name in ("slope", "rock")})
    by_unit = pixels.groupby(numbers[numbers > 0])
    np.testing.assert_array_equal(numbers > 0, results.factors["slope"].notnull())
    assert set(cells.geom_type) == {"Polygon"} and cells.area.mean() == pytest.approx(40_000, rel=0.3)
    assert shapely.contains_xy(cells.geometry, cells["x"], cells["y"]).all()
    np.testing.assert_allclose(cells["slope"], by_unit["slope"].mean(), rtol=1e-5)
    np.testing.assert_array_equal(results.cube["rock"], by_unit["rock"].agg(lambda codes: codes.mode()[0]))
    np.testing.assert_array_equal(read(hills.out / "zones.tif"), np.r_[0, cells["zone"]][numbers])
    assert results.summary["scored_km2"] == pytest.approx(cells.area.sum() / 1e6)
    assert results.tables["zones_by"]["area_km2"].sum() == pytest.approx(results.summary["scored_km2"])
    np.testing.assert_array_equal(results.runout == 2, read(hills.out / "zones.tif") == 5)


def test_slides_label_their_units_and_a_place_is_explained_by_its_unit(mapped):
    hills, results, cells, _ = mapped
    holding = cells[cells.intersects(shapely.multipoints(hills.slides.to_numpy()))]
    assert sorted(results.samples.query("label == 1")["slope"]) == pytest.approx(sorted(holding["slope"]))
    place = results.explain(*at(70.5, 80.5))
    unit = cells[cells.contains(shapely.Point(at(70.5, 80.5)))].iloc[0]
    assert (place.unit, place.probability) == (unit["id"], pytest.approx(unit["probability"]))


def test_negatives_keep_the_buffer_by_their_outlines_and_not_by_their_boxes(mapped):
    hills, results, cells, _ = mapped
    drawn = shapely.multipoints(results.samples.query("label == 0")[["x", "y"]].to_numpy())
    negatives, slides = cells[cells.intersects(drawn)], shapely.multipoints(hills.slides.to_numpy())
    assert negatives.envelope.distance(slides).min() < 60 < negatives.distance(slides).min()


def test_no_tile_size_changes_the_units_and_a_rerun_draws_nothing(mapped):
    hills, _, cells, _ = mapped
    pd.testing.assert_frame_equal(gpd.read_file(hills.folder / "again/cells.gpkg"), cells, check_exact=True)
    eg.clean(hills.folder / "again")
    renamed = hills.run(hills.folder / "again", top='title = "Again"', more=MORE, **SECTIONS)
    assert not any(stage["tiles_computed"] for stage in renamed.summary["stages"].values())


def test_check_counts_on_squares_in_their_place(mapped):
    checked = eg.check(mapped[0].study(name="new.toml", **SECTIONS), mapped[0].folder / "new")
    assert checked.problems == [] and checked.grid["support"] == "units" and not checked.exact


@pytest.mark.parametrize(
    ("units", "key"),
    [('of = "slope"', "of"), ('of = "dem"', "of"), ("area = 9e4", "of"), ('of = "elevation", area = 900', "area")],
)
def test_faults_are_named(mapped, units, key):
    study = mapped[0].study(grid=f"units = {{ {units} }}", name="faulty.toml")
    assert [error.key for error in eg.check(study, mapped[0].folder / "new").errors] == [f"grid.units.{key}"]


def test_an_index_is_exposed_and_a_scenario_keeps_the_units_of_the_base(hills):
    settled(hills).raster("later.tif", hills.heights[::-1].copy())
    index = '[index]\nmethod = "weights"\nhigher = ["slope", "elevation"]\nweights = { slope = 3, elevation = 1 }'
    more = f'{MORE}\n{EXPOSURE}\n{index}\n[scenarios.later]\nelevation = {{ source = "later.tif" }}'
    study = hills.study(grid=SECTIONS["grid"], labels="", model="", more=more)
    study.write_text(study.read_text().replace("[validation]\nrepeats = 2\nfolds = 3", ""))
    assert eg.check(study).problems == []
    results = eg.run(study, until="maps")
    later, numbers = results.scenarios["later"], results.layers("support")["unit"]
    numbers = numbers.read(numbers.grid.window)
    means = pd.Series(later.factors["slope"].values.ravel()).groupby(numbers.ravel()).mean()
    np.testing.assert_allclose(later.cube["slope"], means, rtol=1e-5)
    assert not np.allclose(later.cube["slope"], results.cube["slope"])
    np.testing.assert_array_equal(results.runout == 2, read(hills.out / "zones.tif") == 5)
    assert {"Runout", "What is exposed", "The index"} <= {point.topic for point in headline(results.summary)}
    assert len(eg.sheets(hills.out)) == 2 and eg.export(hills.out, "zones", hills.folder / "zones.kmz").count
    with pytest.raises(eg.StudyError, match="did not map runout"):
        _ = later.runout


def test_neighbours_in_the_raster_are_those_of_the_outlines(mapped):
    _, results, cells, _ = mapped
    expected = autocorrelation(cells["probability"], unit_neighbours(cells.geometry.to_numpy()))
    assert results.tables["autocorrelation"]["z"].item() == pytest.approx(expected.z, rel=1e-9)
