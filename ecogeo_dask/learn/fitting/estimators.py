"""Fit one learner on one split, score with it, and translate it for the engine. This runs on the workers."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit, logit

from ecogeo_dask.learn.data.matrices import Design, Encoding, Matrices
from ecogeo_dask.learn.data.table import Table, spread_over_classes, thinned
from ecogeo_dask.learn.fitting.effects import effect_rows, terms
from ecogeo_dask.learn.fitting.jobs import Fit, Job, Split, shares
from ecogeo_dask.learn.fitting.learners import LEARNERS, make, rough_params, weighs_classes
from ecogeo_dask.learn.fitting.quiet import quietly
from ecogeo_dask.study.errors import StudyError

if TYPE_CHECKING:
    from ecogeo_dask.engine.model import Model

_PERMUTED_ROWS = {True: 200, False: 1_000}  # in light fits and in full ones
_NEGATIVES_FOR_A_POSITIVE, _FEWEST_NEGATIVES = 2, 1_000  # in a fit on few negatives
_TINY = 1e-12  # stands for a probability of 0, which has no log odds


@dataclass(frozen=True)
class Fitted:
    estimator: Any
    encoding: Encoding
    shift: float  # of the log odds, which puts them on the scale of balanced classes
    stands_in: bool = False

    def probability(self, matrix: Any) -> np.ndarray:
        threads = {"thread_count": 1} if type(self.estimator).__module__.startswith("catboost") else {}
        found = self.estimator.predict_proba(matrix, **threads)[:, 1].astype(np.float64)
        return expit(logit(found.clip(_TINY, 1 - _TINY)) + self.shift) if self.shift else found


def fit_jobs(split: Split, jobs: Sequence[Job], table: Table, seed: int, area: Table | None) -> list[Fit]:
    positions, labels = table.cases(split.train)
    design = Design(table, split.train[positions], split.test)
    with quietly():
        return [_blamed_fit(job, design, labels, seed, area, split.rough) for job in jobs]


def _blamed_fit(job: Job, *arguments: Any) -> Fit:
    try:
        return _fit(job, *arguments)
    except (MemoryError, ImportError, OSError):
        raise
    except Exception as error:  # each library has its own kinds
        cause = re.split(r"Stack trace:|Replace that part", str(error))[0].strip().rstrip(".")
        if job.estimator is not None:
            raise StudyError(f"learners: {job.learner!r} failed: {cause}. Correct that estimator.") from error
        if not job.params:
            raise
        raise StudyError(f"{cause}. Change or remove that setting.", key=f"model.params.{job.learner}") from error


def _fit(job: Job, design: Design, labels: np.ndarray, seed: int, area: Table | None, rough: bool) -> Fit:
    from sklearn import config_context

    if job.estimator is not None:
        return _fit_own(job, design, labels)
    learner = LEARNERS[job.learner]
    matrices = design.matrices(job.factors, learner.encoding)
    rows = fitted_rows(job, labels, seed, few_negatives=rough)
    probability = importance = scores = np.empty(0)
    model = effects = b""
    # The table is finite, and only settings that were given need checking.
    with config_context(assume_finite=True, skip_parameter_validation=job.light or not job.params):
        own = replace(job, params=rough_params(job.learner, labels[rows])) if rough and not job.params else job
        fitted = _fitted(own, matrices.train[rows], labels[rows], seed, matrices.scales)
        if len(design.test):
            probability = fitted.probability(matrices.test)
        if job.importance and learner.importance and not fitted.stands_in:
            importance = shares(np.bincount(matrices.owners, learner.importance(fitted.estimator)))
        elif job.importance:
            importance = shares(_permuted(fitted, matrices, design.table.labels[design.test], job.light, seed))
    if job.importance and not job.light and learner.encoding == "raw":
        effects = json.dumps(effect_rows(design, job.factors, fitted.estimator)).encode()
    if job.keep or job.area_rows:
        compiled = _compiled(job, design, matrices, fitted)
        model = compiled.to_bytes() if job.keep else b""
        if area and job.area_rows:
            frame = area.frame(job.factors, thinned(len(area), job.area_rows))
            scores = compiled.predict_proba(frame)[:, 1].astype(np.float32)
    return Fit(probability, importance, scores, np.frombuffer(model, np.uint8), np.frombuffer(effects, np.uint8))


def fitted_rows(job: Job, labels: np.ndarray, seed: int, few_negatives: bool = False) -> np.ndarray | slice:
    """Which of the training rows a fit takes. Weights that a user gave the classes were meant for all the negatives."""
    if limit := job.row_limit(len(labels)):
        return spread_over_classes(labels, limit, seed)
    few_negatives |= job.recommended and LEARNERS[job.learner].few_negatives
    positives, negatives = np.flatnonzero(labels), np.flatnonzero(labels == 0)
    most = max(_FEWEST_NEGATIVES, _NEGATIVES_FOR_A_POSITIVE * len(positives))
    if not few_negatives or len(negatives) <= most or weighs_classes(job.params):
        return slice(None)
    return np.union1d(positives, negatives[thinned(len(negatives), most, seed)])


def _fit_own(job: Job, design: Design, labels: np.ndarray) -> Fit:
    """A user's estimator gets the table as it is if it encodes columns itself, and else our columns of numbers."""
    from sklearn.base import clone
    from sklearn.compose import ColumnTransformer

    estimator = clone(job.estimator)
    if any(isinstance(part, ColumnTransformer) for part in estimator.get_params().values()):
        train, test = (design.table.frame(job.factors, rows) for rows in (design.train, design.test))
    else:
        train, test, *_ = design.matrices(job.factors, "numbers")
    nothing = np.empty(0)
    probability = Fitted(estimator.fit(train, labels), "numbers", _shift(job, labels)).probability(test)
    return Fit(probability, nothing, nothing, nothing, nothing)


def _fitted(job: Job, matrix: np.ndarray, labels: np.ndarray, seed: int, scales: Sequence[Any]) -> Fitted:
    """The fitted learner, or a logistic regression that stands in where there is nothing to learn.

    CatBoost refuses constant columns, and AdaBoost those that tell nothing. Elimination meets both.
    """
    learner, estimator = LEARNERS[job.learner], make(job.learner, job.params, labels, seed, job.recommended)
    encoding = learner.encoding
    if encoding == "raw":
        return Fitted(estimator.fit(matrix, labels, scales), encoding, _shift(job, labels))
    if (matrix != matrix[0]).any():
        try:
            if job.recommended and learner.balanced_by_weights:
                return Fitted(estimator.fit(matrix, labels, (1 / np.bincount(labels))[labels]), encoding, 0.0)
            return Fitted(estimator.fit(matrix, labels), encoding, _shift(job, labels))
        except ValueError:
            if not learner.refused_the_data(estimator):
                raise
    regression = make("logistic_regression", {}, labels, seed).fit(matrix, labels)
    return Fitted(regression, encoding, _shift(job, labels), stands_in=True)


def _shift(job: Job, labels: np.ndarray) -> float:
    settings = job.params if job.estimator is None else job.estimator.get_params()
    negatives, positives = np.bincount(labels)
    return float(np.log(negatives / positives)) if job.recommended and not weighs_classes(settings) else 0.0


def _compiled(job: Job, design: Design, matrices: Matrices, fitted: Fitted) -> "Model":
    """The engine's model of a fit, which is seen to score samples as the estimator that was validated does."""
    from ecogeo_dask.engine.translate.additive import additive_model
    from ecogeo_dask.engine.translate.compose import shifted, translate
    from ecogeo_dask.engine.translate.probe import PROBE_ROWS, check_scores

    estimator = fitted.estimator
    if fitted.encoding == "raw":
        model = additive_model(job.learner, terms(design, job.factors, estimator), estimator.intercept_)
    else:
        model, _ = translate(design.pipeline(job.factors, fitted.encoding, estimator), job.learner)
    rows = thinned(len(design.train), 2 * PROBE_ROWS)
    model = shifted(model, fitted.shift, _TINY)
    check_scores(model, design.table.frame(job.factors, design.train[rows]), fitted.probability(matrices.train[rows]))
    return model


def _permuted(fitted: Fitted, matrices: Matrices, labels: np.ndarray, light: bool, seed: int) -> np.ndarray:
    """How much the Brier score of the test rows rises when a factor's columns are shuffled together."""
    rng = np.random.default_rng(seed)
    count = _PERMUTED_ROWS[light]
    rows = np.resize(rng.permutation(len(labels)), count)  # a small set is gone through several times
    plain, shuffled = matrices.test[rows], matrices.test[rng.permutation(rows)]
    factors = np.arange(-1, matrices.owners.max() + 1)  # -1 shuffles nothing
    trials = np.where(matrices.owners == factors[:, None, None], shuffled, plain)
    probability = fitted.probability(trials.reshape(-1, plain.shape[1])).reshape(-1, count)
    weights = np.exp(fitted.shift * labels[rows]) if fitted.shift else None
    losses = np.average((probability - labels[rows]) ** 2, axis=1, weights=weights)
    return losses[1:] - losses[0]
