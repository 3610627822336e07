"""Score a finished map against an inventory: how it ranks the slides, and how many lie in each zone."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import shapely

from ecogeo_dask.compute.steps import on_a_worker
from ecogeo_dask.learn.validation.metrics import captured, rank_spans
from ecogeo_dask.maps.sampling.survey import Survey, widened_hull
from ecogeo_dask.raster.store.records import entry_name
from ecogeo_dask.raster.store.stored_layer import StoredLayer
from ecogeo_dask.sources.labels.inventory import Inventory
from ecogeo_dask.study.errors import note
from ecogeo_dask.study.keys.sections import FileLabels
from ecogeo_dask.workflow.keys import digest
from ecogeo_dask.workflow.stages.factors import StoredCube, StoredSupport
from ecogeo_dask.workflow.stages.ground import sample_ground
from ecogeo_dask.workflow.stages.samples import placed
from ecogeo_dask.workflow.state import RunState


@dataclass(frozen=True, eq=False)
class InventoryScore:
    """Each slide counts once, however many share a pixel, cell or unit."""

    slides: int
    left_out: int  # as outside the region or the surveyed area, or on ground with no score
    auc: float | None  # the chance that a slide outscores a point of the surveyed ground
    surveyed_km2: float  # that has a score
    zones: list[dict[str, Any]]  # name, slides, share, surveyed_km2 and slides_per_km2
    x: np.ndarray  # of the slides that count
    y: np.ndarray

    def record(self) -> dict[str, Any]:
        """What the summary keeps of it."""
        return {name: value for name, value in vars(self).items() if name not in ("x", "y")}


def score_labels(
    job: RunState, cube: StoredCube, probability: StoredLayer, zones: StoredLayer
) -> InventoryScore | None:
    """Score the map on the slides of [labels], if that is an inventory."""
    if not isinstance(job.study.labels, FileLabels):
        return None
    return _score(job, cube, probability, zones, job.inventory, job.survey)


def score_test(job: RunState, cube: StoredCube, probability: StoredLayer, zones: StoredLayer) -> InventoryScore | None:
    """Score the map on the slides of [validation] test, if there is one."""
    if job.test is None:
        return None
    score = _score(job, cube, probability, zones, job.test, _ground_of_test(job, job.test))
    if score.left_out:
        note(f"Test slides left out as outside the region or the surveyed area, or with no score: {score.left_out:,}.")
    return score


def _ground_of_test(job: RunState, test: Inventory) -> Survey:
    """The ground that a test is compared with.

    It is the surveyed area. Where that is only a hull, the test's own hull joins it, since that was surveyed too.
    A test that lies mostly elsewhere is a survey of its own, and says nothing about the ground of the training.
    """
    survey, inside = job.survey, job.support.locate(test.x, test.y)[0] >= 0
    within = survey.covers(test.x[inside], test.y[inside])
    if within.all() or (within.mean() >= 0.5 and not survey.is_hull):
        return survey
    hull = widened_hull(job.support, test, job.site.grid.dx, job.buffer)
    return replace(survey, outline=shapely.union(survey.outline, hull) if within.mean() >= 0.5 else hull)


def _auc(
    scores: np.ndarray, places: StoredSupport, probability: StoredLayer, survey: Survey, seed: int
) -> float | None:
    ground = sample_ground(places, {"score": probability}, survey, seed)
    if not (len(scores) and len(ground["score"])):
        return None
    return captured([rank_spans(scores, ground["score"], ground["weight"].astype(float))])[2]


def _score(
    job: RunState, cube: StoredCube, probability: StoredLayer, zones: StoredLayer, inventory: Inventory, survey: Survey
) -> InventoryScore:
    places, support, names = cube.places, cube.places.support, job.study.zone_names
    slides = inventory.take(inventory.label == 1)

    def make() -> list[Any]:
        at = placed(job, inventory, cube.on_pixels).take(inventory.label == 1)
        rows, columns = support.locate(at.x, at.y)
        counted = (rows >= 0) & survey.covers(slides.x, slides.y)
        layers = {"score": probability, "zone": zones}
        values = places.cube(layers).gather((rows * support.grid.width + columns)[counted])
        counted[counted] = scored = ~np.isnan(values["score"])
        auc = on_a_worker(_auc, values["score"][scored], places, probability, survey, job.study.seed)
        if survey.polygon is None:
            km2 = [places.km2(zones.tally.classes[number]) for number in range(1, len(names) + 1)]
        else:
            km2 = (support.areas_by(zones, len(names), np.array([survey.polygon]), places.tile)[0] / 1e6).tolist()
        counts = np.bincount(values["zone"][scored].astype(int) - 1, minlength=len(names)).tolist()
        return [auc, counts, km2, at.x[counted].tolist(), at.y[counted].tolist()]

    shapes = shapely.to_wkb(shapely.geometrycollections([*slides.positives, survey.outline]))
    key = digest(zones.key, job.support_key, shapes, job.crown_key, job.study.seed)
    auc, counts, km2, x, y = job.store.value(entry_name("score", key), make)
    rows = [
        {
            "name": name,
            "slides": count,
            "share": count / max(1, len(x)),
            "surveyed_km2": area,
            "slides_per_km2": count / area if area else None,
        }
        for name, count, area in zip(names, counts, km2, strict=True)
    ]
    return InventoryScore(len(x), len(slides.x) - len(x), auc, sum(km2), rows, np.array(x), np.array(y))
