import numpy as np
import pyproj
import pytest
import shapely

from ecogeo_dask.maps.sampling import survey
from ecogeo_dask.raster.grid import Grid
from ecogeo_dask.support.pixels import Pixels


@pytest.mark.parametrize("block", [8, 1024])
def test_surveyed_pixels_are_those_whose_centres_shapely_finds_inside(block, monkeypatch):
    """The outline has a hole, and spans whole rows of the grid. Small blocks lie wholly inside it."""
    monkeypatch.setattr(survey, "_BLOCK", block)
    grid = Grid(pyproj.CRS(32648).to_wkt(), 0, 900, 10, 10, 90, 70)
    outline = shapely.Point(333, 444).buffer(401) - shapely.Point(211, 523).buffer(27)
    surveyed = survey.Survey(Pixels(grid, None), shapely.box(*grid.bounds()), outline)
    rows, columns = np.indices((90, 70)).reshape(2, -1)
    inside = shapely.contains_xy(outline, 5 + 10 * columns, 895 - 10 * rows)
    assert surveyed.holds(np.arange(inside.size)).tolist() == inside.tolist()
    assert surveyed.places(np.arange(surveyed.count)).tolist() == np.flatnonzero(inside).tolist()
