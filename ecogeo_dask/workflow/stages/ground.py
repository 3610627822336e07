"""A sample of the ground, which stands for the map in scores, rate curves and breaks."""

from collections.abc import Mapping

import numpy as np

from ecogeo_dask.learn.data.table import thinned
from ecogeo_dask.maps.cube import Columns, complete
from ecogeo_dask.maps.sampling.survey import Survey
from ecogeo_dask.raster.store.stored_layer import StoredLayer, overviews_of
from ecogeo_dask.workflow.stages.factors import StoredSupport

AREA_ROWS = 200_000
_ENOUGH_ROWS = 50_000


def sample_ground(
    places: StoredSupport, layers: Mapping[str, StoredLayer], survey: Survey | None, seed: int
) -> Columns:
    """Places that have every layer, with their x, y, values and `weight`: all of them in a small study.

    They come from the layers' overviews. If the surveyed area is too small a part of those, its tiles are read.
    """
    support, step, stored = places.support, places.weights.step, {**layers, "weight": places.weights}
    overviews = overviews_of(stored)
    width = overviews["weight"].shape[1]
    found = np.flatnonzero(complete(overviews, list(stored)))  # flat indices of the overviews
    if survey and survey.polygon is not None:
        rows, columns = np.divmod(found, width)
        found = found[survey.holds(step * (rows * support.grid.width + columns))]
    if survey and survey.polygon is not None and step > 1 and len(found) < _ENOUGH_ROWS:
        drawn = np.sort(survey.places(thinned(survey.count, AREA_ROWS, seed)))
        values = places.cube(stored).gather(drawn)
        kept = complete(values, list(stored))
        values = {name: column[kept] for name, column in values.items()}
        x, y = support.centres(*np.divmod(drawn[kept], support.grid.width))
    else:
        found = found[thinned(len(found), AREA_ROWS, seed)]
        values = {name: overview.take(found) for name, overview in overviews.items()}
        rows, columns = np.divmod(found, width)
        x, y = support.centres(rows * step, columns * step)
    return {"x": x, "y": y} | values
