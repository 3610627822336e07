"""What is asked of a fit, and what comes back from it."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ecogeo_dask.learn.fitting.learners import LEARNERS, Params


@dataclass(frozen=True, eq=False)
class Split:
    """Rows to fit on, and rows to predict."""

    train: np.ndarray
    test: np.ndarray
    rough: bool = False  # its fits only weigh a scored stack's members, so few negatives and trees will do

    @cached_property
    def digest(self) -> str:
        rows = np.concatenate([self.train, [-2 if self.rough else -1], self.test]).astype(np.int32)
        return hashlib.sha256(rows.tobytes()).hexdigest()


@dataclass(frozen=True)
class Job:
    """One learner on one set of factors, and what is wanted of it beside its predictions.

    Jobs that differ only in what is wanted are equal, and one fit serves them all.
    """

    learner: str
    factors: tuple[str, ...]
    params: Params = field(hash=False)
    recommended: bool = False  # regularised, and on the scale of balanced classes
    estimator: Any = field(default=None, compare=False)  # a user's own, which `learner` then names
    light: bool = field(default=False, compare=False)  # made while eliminating
    importance: bool = field(default=False, compare=False)
    keep: bool = field(default=False, compare=False)  # translate it for the engine
    area_rows: int = field(default=0, compare=False)  # how many rows of the map's sample to score

    @property
    def wants(self) -> dict[str, Any]:
        return {"importance": self.importance, "keep": self.keep, "area_rows": self.area_rows}

    def serving(self, other: "Job") -> "Job":
        """This job, giving also what an equal one wants."""
        return replace(self, **{name: max(wanted, other.wants[name]) for name, wanted in self.wants.items()})

    @property
    def cost(self) -> int:
        return LEARNERS[self.learner].cost if self.estimator is None else 1

    def row_limit(self, rows: int) -> int | None:
        """How many of so many training rows the fit takes, if not all."""
        if self.estimator is not None:
            return None
        learner = LEARNERS[self.learner]
        limit = learner.light_rows if self.light else learner.most_rows
        return limit if limit and limit < rows else None


class Fit(NamedTuple):
    """What is left of a fit. Whatever its job did not ask for is empty."""

    probability: np.ndarray
    importance: np.ndarray
    area: np.ndarray
    model: np.ndarray  # the bytes of an engine Model
    effects: np.ndarray  # the bytes of JSON: an additive learner's weights


def shares(values: np.ndarray) -> np.ndarray:
    """Importances that add up to 1: equal ones, if nothing mattered."""
    values = np.clip(np.nan_to_num(values), 0, None)
    return values / values.sum() if values.sum() else np.full(len(values), 1 / len(values))
