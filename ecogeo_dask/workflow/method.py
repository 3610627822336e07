"""The stages of a run in their order, from the study file to the report."""

from collections.abc import Iterator

from ecogeo_dask.engine.model import Model
from ecogeo_dask.workflow.run_log import RunLog
from ecogeo_dask.workflow.stage_order import Stage, reaches
from ecogeo_dask.workflow.stages.analysis.findings import describe_and_write
from ecogeo_dask.workflow.stages.analysis.scenarios import BaseMap, map_scenarios, scenario_cubes
from ecogeo_dask.workflow.stages.catalogs import record_searches
from ecogeo_dask.workflow.stages.factors import aggregate_factors, compute_factors, store_support
from ecogeo_dask.workflow.stages.index import fit_study_index
from ecogeo_dask.workflow.stages.maps import choose_breaks, draw_zones, predict_maps
from ecogeo_dask.workflow.stages.preflight import preflight
from ecogeo_dask.workflow.stages.report import write_report
from ecogeo_dask.workflow.stages.samples import draw_samples, picks_for_samples, write_samples
from ecogeo_dask.workflow.stages.saved_model import check_saved_model, context_needed
from ecogeo_dask.workflow.stages.scorer import choose_scorer
from ecogeo_dask.workflow.stages.slope_units import draw_slope_units
from ecogeo_dask.workflow.state import RunState


def carry_out(job: RunState, log: RunLog, until: Stage, saved: Model | None) -> Iterator[Stage]:
    """Carry out each stage, and yield its name when it is done. A `saved` model takes the place of training."""
    if saved:
        check_saved_model(job, saved)
    context_of = context_needed(job.study, saved) if saved else job.study.context_of
    preflight(job, until, trains=saved is None)
    searches = record_searches(job)
    job.output.keep_tile(job.tile)

    will_sample = reaches(until, "samples") and not (saved or job.study.maps_index)
    factors = compute_factors(job, context_of, lambda: picks_for_samples(job) if will_sample else None)
    units = draw_slope_units(job)
    places = store_support(job, job.support)
    cube = aggregate_factors(job, factors, places)
    other_cubes = scenario_cubes(job, cube, context_of)
    yield log.finished("factors", searches, units, places, cube)

    index = fit_study_index(job, [cube, *other_cubes.values()]) if job.study.index else None
    if samples := draw_samples(job, cube) if will_sample else None:
        if not reaches(until, "model"):
            write_samples(job, samples)
        yield log.finished("samples", samples)

    scorer, beside = choose_scorer(job, cube, saved, samples, index)
    yield log.finished("model", scorer, *filter(None, [index]), beside)

    scores = predict_maps(job, cube, scorer)
    breaks = choose_breaks(job, scores, scorer)
    base = BaseMap(cube, scorer, scores, breaks, draw_zones(job, scores, breaks, scorer))
    findings = describe_and_write(job, base, samples, beside.layers)
    yield log.finished("maps", scores, breaks, *findings, map_scenarios(job, base, other_cubes))

    write_report(job, log.summary())
    yield log.finished("report")
