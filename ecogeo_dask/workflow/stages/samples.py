"""The stage `samples`: the factors at labelled places."""

import io
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import shapely

from ecogeo_dask.compute.steps import on_a_worker
from ecogeo_dask.learn.data.sample_counts import FEWEST_IN_CLASS
from ecogeo_dask.maps.cube import Cube, PickedCube
from ecogeo_dask.maps.sampling.crowns import at_crowns, possible_crowns
from ecogeo_dask.maps.sampling.inventory import Negatives, Samples, likely_places, sample_inventory
from ecogeo_dask.maps.sampling.rules import sample_rules
from ecogeo_dask.raster.layer import Layer
from ecogeo_dask.raster.store.picks import Picks
from ecogeo_dask.raster.store.records import WORK, entry_name
from ecogeo_dask.report.csv_files import as_csv
from ecogeo_dask.report.summary import Summary
from ecogeo_dask.sources.labels.inventory import Inventory
from ecogeo_dask.study.errors import blaming
from ecogeo_dask.study.keys.sections import FileLabels, RuleLabels
from ecogeo_dask.support.pixels import Pixels
from ecogeo_dask.workflow.keys import digest
from ecogeo_dask.workflow.results.stored_run import samples_table
from ecogeo_dask.workflow.stages.factors import StoredCube
from ecogeo_dask.workflow.state import RunState

_FEWEST_PIXELS_FOR_PICKS = 10_000_000  # in a smaller map, unpacking every tile again takes no longer


@dataclass(frozen=True)
class SampleTable:
    key: str
    table: pd.DataFrame  # x, y, label and the factors
    counts: dict[str, int]  # of the labels that were given, drawn, merged or dropped
    rule_factors: list[str]  # the model's factors that the labels are made from
    slides: np.ndarray  # how many each sample holds
    ground: np.ndarray | None  # on cells and units, the km2 that each sample stands for
    point: str | None  # where slides were sampled, if any is a polygon or a line

    def summary(self) -> Summary:
        count, positives = len(self.table), int(self.table["label"].sum())
        sizes = {"count": count, "positives": positives, "negatives": count - positives}
        samples = {**sizes, **self.counts, "rule_factors": self.rule_factors}
        samples |= {"point": self.point} if self.point else {}
        return {"stored": {"samples": entry_name("samples", self.key)}, "samples": samples}


def rule_factors(job: RunState) -> list[str]:
    """The factors that the labels are made from."""
    labels = job.study.labels
    return list({**labels.positive, **labels.negative}) if isinstance(labels, RuleLabels) else []


def samples_key(job: RunState) -> str:
    study = job.study
    factors = [(name, job.cube_keys[name]) for name in [*study.predictors, *rule_factors(job)]]
    context = study.context_of and job.factor_keys[study.context_of]
    surveyed = job.inputs.key("labels.surveyed", study.sources.get("labels.surveyed"))
    labels = [surveyed, job.withheld_key, job.crown_key, job.support_key, study.method.recommended]
    return job.inputs.key(
        "labels", study.labels, factors, context, labels, len(study.predictors), study.seed, study.recipe
    )


def _picks_entry(job: RunState) -> str | None:
    """The name in the store of the values that are put aside for sampling, if the study gains by that."""
    large = not job.support.aggregates and job.site.grid.window.size >= _FEWEST_PIXELS_FOR_PICKS
    if not (large and isinstance(job.study.labels, FileLabels)):
        return None
    return entry_name("picks", digest(job.factor_keys, job.tile)) + WORK


def picks_for_samples(job: RunState) -> Picks | None:
    """Foresee where the factors will be sampled. A place that is missed only costs a read of its tile."""
    if not (entry := _picks_entry(job)):
        return None
    grid, places = job.site.grid, likely_places(job.survey, job.inventory, negatives_of(job))
    crowns = possible_crowns(job.inventory, grid) if job.crowns_on else places[:0]
    return Picks(job.store.folder / entry, np.sort(np.concatenate([places, crowns])), grid.width)


def draw_samples(job: RunState, cube: StoredCube) -> SampleTable:
    study, key, picks = job.study, samples_key(job), _picks_entry(job)

    def make() -> dict[str, bytes]:
        layers = {name: cube.layers[name] for name in [*study.columns, *rule_factors(job)]}
        source = PickedCube(job.support, layers, job.tile, job.store.folder / picks) if picks else None
        samples = sample_cube(job, source or cube.places.cube(layers), study.predictors, cube.on_pixels)
        names = ["x", "y", "label", *study.columns]
        np.save(buffer := io.BytesIO(), np.rec.fromarrays([samples.columns[name] for name in names]))
        np.savez(held := io.BytesIO(), **_slides_and_ground(job, cube, samples))
        return {
            "samples.npy": buffer.getvalue(),
            "samples.json": json.dumps([names, samples.counts, _point(job)]).encode(),
            "held.npz": held.getvalue(),
        }

    files = job.store.files(entry_name("samples", key), make)
    if picks:
        job.store.folder.remove(picks)
    _, counts, point = json.loads(files["samples.json"])
    held = dict(np.load(io.BytesIO(files["held.npz"])))
    ruled = [name for name in rule_factors(job) if name in study.predictors]
    return SampleTable(key, samples_table(files, cube.layers), counts, ruled, held["slides"], held.get("ground"), point)


def _slides_and_ground(job: RunState, cube: StoredCube, samples: Samples) -> dict[str, Any]:
    """How many slides each sample holds and, where the score is of slides per area, the km2 that it stands for."""
    places, negative = cube.places, samples.columns["label"] == 0
    if not samples.places:
        return {"slides": samples.columns["label"]}
    if not (places.support.aggregates and job.study.method.recommended and negative.any()):
        return {"slides": samples.places["slides"]}
    weights = places.cube({"weight": places.weights}).gather(samples.places["place"])["weight"]
    ground = weights.astype(np.float64) * places.km2(1)
    # Negatives that were given stand for all the surveyed ground that has no slide.
    of_given = ground[negative].sum() / max(ground[negative].sum(), job.survey.area_km2 - ground[~negative].sum())
    ground[negative] /= samples.drawn_share or of_given
    return {"slides": samples.places["slides"], "ground": ground}


def _point(job: RunState) -> str | None:
    if not isinstance(job.study.labels, FileLabels) or not shapely.get_dimensions(job.inventory.positives).any():
        return None
    return "crown" if job.crowns_on else "inside"


def write_samples(job: RunState, samples: SampleTable, folds: np.ndarray | None = None) -> None:
    table = samples.table.copy(deep=False)
    if folds is not None:
        table.insert(3, "fold", folds)
    job.output.publish_bytes("samples.csv", as_csv(table))


def sample_cube(job: RunState, cube: Cube, predictors: list[str], on_pixels: Mapping[str, Layer]) -> Samples:
    """Draw the study's samples from its factors. `check` does the same on factors that are not stored."""
    study, labels = job.study, job.study.labels
    assert labels is not None
    with blaming("labels"):
        if isinstance(labels, RuleLabels):
            return sample_rules(cube, predictors, labels, study.seed, min(FEWEST_IN_CLASS, labels.count // 5))
        inventory = placed(job, job.inventory, on_pixels)
        # Twenty candidates are gathered for each negative, which is too much to send to the client.
        arguments = cube, predictors, inventory, job.survey, negatives_of(job), FEWEST_IN_CLASS, job.inventory
        return on_a_worker(sample_inventory, *arguments)


def negatives_of(job: RunState) -> Negatives | None:
    """How negatives are drawn, or None if the inventory has its own."""
    study = job.study
    assert isinstance(study.labels, FileLabels)
    if not job.inventory.label.all():
        return None
    return Negatives(study.labels.ratio, job.buffer, study.seed, study.method.recommended)


def placed(job: RunState, inventory: Inventory, on_pixels: Mapping[str, Layer]) -> Inventory:
    """The inventory with each slide at the `point` that the study asks for."""
    if (name := job.crowns_on) is None or name not in on_pixels:  # `check` goes on without a factor at fault
        return inventory
    if inventory not in job.at_crowns:
        pixels = Pixels(job.site.grid, job.site.region.geometry)
        job.at_crowns[inventory] = at_crowns(inventory, Cube(pixels, {name: on_pixels[name]}, job.tile))
    return job.at_crowns[inventory]
