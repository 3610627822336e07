"""The log of a run: what each stage found and how long it took. `summary.json` is written from it."""

import json
import math
import os
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol, cast

from ecogeo_dask.raster.store.records import FORMAT
from ecogeo_dask.raster.store.stored_layer import StoredLayer
from ecogeo_dask.report.summary import StageSummary, Summary, TableColumns
from ecogeo_dask.workflow.keys import versions
from ecogeo_dask.workflow.stage_order import Stage
from ecogeo_dask.workflow.state import RunState

if TYPE_CHECKING:
    import pandas as pd

_SHARED_KEYS = ("layers", "stored", "tables")  # to which several results add


class StageResult(Protocol):
    def summary(self) -> Summary:
        """Its part of `summary.json`."""


class RunLog:
    def __init__(self, job: RunState, notes: list[str]) -> None:
        self._job, self._notes = job, notes
        self._stages: dict[str, StageSummary] = {}
        self._results: dict[str, Any] = {}
        self.start_stage()

    def start_stage(self) -> None:
        self._started = time.perf_counter()
        self._job.store.tiles_computed = self._job.store.tiles_reused = 0

    def finished(self, stage: Stage, *results: StageResult) -> Stage:
        """Record a stage with its results, and give its name back."""
        for result in results:
            for key, value in result.summary().items():
                self._results[key] = self._results.get(key, {}) | value if key in _SHARED_KEYS else value
        store, seconds = self._job.store, round(time.perf_counter() - self._started, 3)
        self._stages[stage] = StageSummary(
            seconds=seconds, tiles_computed=store.tiles_computed, tiles_reused=store.tiles_reused
        )
        return stage

    def summary(self) -> Summary:
        """The summary of the stages that have finished."""
        study, inputs = self._job.study, self._job.inputs
        whole: dict[str, Any] = {
            "format": FORMAT,
            "title": study.title,
            "recipe": study.recipe,
            "stages": self._stages,
            "settings": inputs.settings(),
            "versions": versions(),
            "inputs": {inputs.public(file): mark for file, mark in inputs.fingerprints.items()},
            "notes": self._notes,
        }
        if self._job.shared_store:
            whole["store"] = os.path.relpath(self._job.store.folder.url, self._job.output.folder.url).replace(
                os.sep, "/"
            )
        return cast(Summary, whole | self._results)


def entries_of(layers: Mapping[str, StoredLayer]) -> dict[str, str]:
    return {name: layer.entry for name, layer in layers.items()}


def columns_of(tables: Mapping[str, "pd.DataFrame"]) -> dict[str, TableColumns]:
    """Tables as the summary holds them."""
    found = {}
    for name, table in tables.items():
        table = table.replace({math.inf: "inf", -math.inf: "-inf"})  # JSON has no infinity
        split = json.loads(table.to_json(orient="split", index=False, double_precision=15))
        found[name] = {column: [row[at] for row in split["data"]] for at, column in enumerate(split["columns"])}
    return found
