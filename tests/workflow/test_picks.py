"""In a large map the samples' values are put aside as the factors are stored. That must change no sample."""

import numpy as np
import pandas as pd
import pytest
import shapely

from ecogeo_dask.maps import cube
from ecogeo_dask.workflow.stages import samples
from tests.workflow.hills import FACTORS, PIXEL

SCARS = 'source = "scars.gpkg"\nratio = 1'


@pytest.fixture
def reads(hills, monkeypatch):
    """The names of the layers in each read of a tile for sampling. Slides are polygons, lines and points."""
    points = shapely.points(hills.slides.to_numpy())
    discs = shapely.buffer(points, 2.5 * PIXEL)
    hills.vector("scars.gpkg", [*discs[:50], *shapely.get_exterior_ring(discs[50:65]), *points[65:]])
    found, read_layers = [], cube.read_layers

    def recording(layers, window):
        found.append(set(layers))
        return read_layers(layers, window)

    monkeypatch.setattr(cube, "read_layers", recording)
    return found


def with_and_without_picks(hills, monkeypatch, reads, **sections):
    plain = hills.run(hills.folder / "plain", "samples", labels=SCARS, **sections).samples
    reads.clear()
    monkeypatch.setattr(samples, "_FEWEST_PIXELS_FOR_PICKS", 0)
    pd.testing.assert_frame_equal(hills.run(until="samples", labels=SCARS, **sections).samples, plain, check_exact=True)
    assert not list(hills.out.glob("layers/picks-*"))
    return set().union(*reads)


@pytest.mark.parametrize("tile", [48, 256])
def test_only_the_elevation_is_read_again_for_the_crowns(hills, monkeypatch, reads, tile):
    assert with_and_without_picks(hills, monkeypatch, reads, tile=tile) == {"elevation"}


def test_factors_that_were_stored_earlier_are_read(hills, monkeypatch, reads):
    hills.run(until="factors", factors=FACTORS.partition("rock")[0])
    assert {"slope", "rock"} & with_and_without_picks(hills, monkeypatch, reads) == {"slope"}


def test_places_that_were_not_foreseen_are_read(hills, monkeypatch, reads):
    monkeypatch.setattr(samples, "possible_crowns", lambda *_: np.empty(0, np.int64))
    assert "rock" in with_and_without_picks(hills, monkeypatch, reads)


def test_damaged_picks_are_passed_over(hills, monkeypatch, reads):
    sample_cube = samples.sample_cube

    def after_damage(*arguments):
        for file in hills.out.glob("layers/picks-*/*"):
            file.write_bytes(file.read_bytes()[:-9] + bytes(9))
        return sample_cube(*arguments)

    monkeypatch.setattr(samples, "sample_cube", after_damage)
    assert "rock" in with_and_without_picks(hills, monkeypatch, reads)
