"""Before anything is computed: find what would stop the run later."""

import numpy as np

from ecogeo_dask.learn.checks import check_sample_count, check_samples
from ecogeo_dask.learn.lineup import Lineup
from ecogeo_dask.maps.sampling import locate_labels
from ecogeo_dask.study.errors import StudyError, blaming, note
from ecogeo_dask.study.limits import MAX_CELLS_IN_TABLE
from ecogeo_dask.study.recipes import RECIPES
from ecogeo_dask.study.sections import FileLabels
from ecogeo_dask.workflow.job import Job
from ecogeo_dask.workflow.site import check_source
from ecogeo_dask.workflow.sizing import refuse_if_too_large, stored_bytes


def preflight(job: Job, until: str, trains: bool) -> None:
    for key, section in job.study.sources.items():
        if key != "labels" or (trains and until != "factors"):
            check_source(key, section)
    check_size(job, maps=until in ("maps", "report"))
    if trains and until != "factors" and isinstance(job.study.labels, FileLabels):
        check_labels(job, folds=until != "samples")
    if trains and until not in ("factors", "samples") and job.study.model.params:
        Lineup.of(job.study.model, job.study.validation.baselines)  # which knows each learner's settings
    if until in ("maps", "report"):
        _ = job.districts


def region_m2(job: Job) -> float:
    site = job.site
    return site.grid.window.size * site.grid.pixel_area if site.boundary is None else site.boundary.area


def check_size(job: Job, maps: bool) -> None:
    study = job.study
    if study.grid.cell and (cells := region_m2(job) / study.grid.cell**2) > MAX_CELLS_IN_TABLE:
        raise StudyError(
            f"grid.cell: {cells:,.0f} cells are over the limit of {MAX_CELLS_IN_TABLE:,}. Use larger cells, or map "
            f"pixels with resolution = {study.grid.cell:g}."
        )
    refuse_if_too_large(job.output.folder, bytes_to_write(job, maps))


def bytes_to_write(job: Job, maps: bool) -> float:
    """About what the run has still to store, given the tiles that are there."""
    sizes = stored_bytes(job.study, region_m2(job) / job.site.grid.pixel_area, maps=maps)
    left = {name: job.store.share_left(name, key, job.site.grid, job.tile) for name, key in job.factor_keys.items()}
    # Routing is done with the factors. Whether the maps are is not known until the model is.
    left["routing"] = min(left.values())
    left["probability"] = not any(entry.startswith("probability-") for entry in job.store.folder.names())
    return sum(size * left[name] for name, size in sizes.items())


def check_labels(job: Job, folds: bool) -> dict[str, int]:
    """Count the labels that lie in the region, and refuse too few."""
    study, inventory = job.study, job.inventory
    assert isinstance(study.labels, FileLabels)
    _, located, counts = locate_labels(job.site.support, inventory, RECIPES[study.recipe].high_is_bad)
    labels = located["label"]
    with blaming("labels"):
        if not len(labels):
            raise StudyError(
                f"none of the {counts['given']:,} labels lies in the region. Check `crs` and the boundary."
            )
        if labels.min() == labels.max() and counts["conflicting"]:
            raise StudyError(
                f"one class only is left once the labels that share one of the {job.site.support.name} are merged. "
                "Set a finer [grid] resolution, or smaller cells or units."
            )
        drawn = round(study.labels.ratio * len(labels)) if inventory.label.all() else 0
        check_sample_count(len(labels) + drawn)
        if not inventory.label.all() and {"ratio", "buffer"} & study.labels.model_fields_set:
            note("The labels hold negatives, so none are drawn, and `ratio` and `buffer` have no effect.")
        if folds:
            check_samples(np.concatenate([labels, np.zeros(drawn, int)]), study.validation)
    return counts | {"positives": int(labels.sum()), "negatives": int((labels == 0).sum()), "drawn": drawn}
