"""The learners: each one's class, its recommended settings, its light settings and its space for tuning.

What we fix only makes a fit quiet, single-threaded and repeatable. The published methods take the libraries' defaults.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from ecogeo_dask.learn.data.matrices import Encoding
from ecogeo_dask.study.errors import StudyError, suggestion

Params = Mapping[str, Any]

SIMPLE_METHODS = ("logistic_regression", "weights_of_evidence")  # which are always scored
BASELINES = ("svc", "logistic_regression", "mlp")
_ROUGHER = 3


class Span(NamedTuple):
    """A range to tune in, on a log scale: of whole numbers if its ends are."""

    low: float
    high: float


class FitSize(NamedTuple):
    """How much a fit has to learn from, which sets how detailed a regularised tree may be."""

    rows: int
    rarer: int  # the rows of the rarer class

    @classmethod
    def of(cls, labels: np.ndarray) -> "FitSize":
        return cls(len(labels), int(np.bincount(labels).min()))

    def leaf(self, usual: int) -> int:
        """The fewest rows in a leaf: so many as usual, if that leaves a small table room to split."""
        return max(1, min(usual, self.rows // 10))

    @property
    def levels(self) -> int:
        """To add to a tree's depth: one for each doubling of the rarer class past 1,000, up to three."""
        return min(3, (self.rarer // 1000).bit_length())


def _own_importances(estimator: Any) -> np.ndarray:
    return estimator.feature_importances_


def _xgboost_gain(estimator: Any) -> np.ndarray:
    # The total, since a mean gain for each one-hot column would favour a factor for having many classes.
    gains = estimator.get_booster().get_score(importance_type="total_gain")
    return np.array([gains.get(f"f{column}", 0) for column in range(estimator.n_features_in_)])


def _lightgbm_gain(estimator: Any) -> np.ndarray:
    return estimator.booster_.feature_importance("gain")


@dataclass(frozen=True)
class Learner:
    path: str
    space: Mapping[str, Span | list[Any]]
    fixed: Params = field(default_factory=dict)
    recommended: Callable[[FitSize], Params] = lambda size: {}
    few_negatives: bool = False  # under the recommended defaults, since more would only slow it
    light: Params = field(default_factory=dict)  # while eliminating
    light_rows: int | None = None
    most_rows: int | None = None  # of any fit, for a learner whose cost grows with the square of the rows
    size: str | None = None  # the setting that counts trees or epochs
    cost: int = 1  # of a fit, roughly, against the quickest learners
    seeded: bool = True
    balanced_by_weights: bool = False  # since its scores are no log odds, which a shift would balance
    refused_the_data: Callable[[Any], bool] = lambda estimator: False  # in a failed fit, as opposed to its settings
    encoding: Encoding = "numbers"
    importance: Callable[[Any], np.ndarray] | None = None  # of each column; by permutation if there is none


def _additive(name: str, space: Mapping[str, Span]) -> Learner:
    return Learner(
        f"ecogeo_dask.learn.fitting.additive.{name}", space, seeded=False, encoding="raw", importance=_own_importances
    )


LEARNERS: dict[str, Learner] = {
    "random_forest": Learner(
        "sklearn.ensemble.RandomForestClassifier",
        space={"min_samples_leaf": Span(1, 30), "max_features": Span(0.1, 0.7), "max_depth": Span(3, 32)},
        recommended=lambda size: {"n_estimators": 40, "min_samples_leaf": size.leaf(15), "max_samples": 0.4},
        few_negatives=True,
        light={"n_estimators": 25, "min_samples_leaf": 3, "max_depth": 10},
        cost=4,
        size="n_estimators",
        importance=_own_importances,
    ),
    "xgboost": Learner(
        "xgboost.XGBClassifier",
        space={
            "n_estimators": Span(50, 300),
            "learning_rate": Span(0.02, 0.3),
            "max_depth": Span(2, 6),
            "min_child_weight": Span(0.5, 20.0),
            "subsample": Span(0.5, 1.0),
            "colsample_bytree": Span(0.5, 1.0),
            "reg_lambda": Span(0.1, 30.0),
        },
        fixed={"n_jobs": 1, "verbosity": 0},
        recommended=lambda size: {
            "n_estimators": 150,
            "max_depth": 3 + size.levels,
            "learning_rate": 0.06,
            "subsample": 0.6,
            "colsample_bytree": 0.3,
            "max_bin": 32,
            "min_child_weight": min(1.0, size.rows / 100),
            "reg_lambda": 10,
        },
        light={"n_estimators": 30, "max_depth": 4, "max_bin": 32, "learning_rate": 0.2},
        size="n_estimators",
        importance=_xgboost_gain,
    ),
    "lightgbm": Learner(
        "lightgbm.LGBMClassifier",
        space={
            "n_estimators": Span(50, 300),
            "learning_rate": Span(0.02, 0.2),
            "num_leaves": Span(4, 63),
            "min_child_samples": Span(3, 60),
            "colsample_bytree": Span(0.5, 1.0),
            "reg_lambda": Span(0.01, 30.0),
        },
        # Left alone, LightGBM times two ways of building histograms and takes the quicker.
        fixed={"n_jobs": 1, "verbose": -1, "force_col_wise": True, "deterministic": True},
        recommended=lambda size: {
            "n_estimators": 150,
            "num_leaves": 10 << size.levels,
            "learning_rate": 0.05,
            "extra_trees": True,
            "colsample_bytree": 0.6,
            "max_bin": 31,
            "min_child_samples": size.leaf(40),
        },
        light={"n_estimators": 30, "num_leaves": 15, "max_bin": 31, "learning_rate": 0.15},
        size="n_estimators",
        importance=_lightgbm_gain,
    ),
    "catboost": Learner(
        "catboost.CatBoostClassifier",
        space={
            "iterations": Span(100, 600),
            "learning_rate": Span(0.01, 0.2),
            "depth": Span(3, 6),
            "l2_leaf_reg": Span(1.0, 30.0),
            "border_count": [32, 64, 128],
        },
        fixed={"thread_count": 1, "logging_level": "Silent", "allow_writing_files": False},
        recommended=lambda size: {
            "iterations": 100,
            "depth": 4 + size.levels,
            "learning_rate": 0.1,
            "border_count": 32,
            "leaf_estimation_iterations": 1,  # as it chooses itself under 20 columns; ten take half as long again
        },
        light={"iterations": 60, "depth": 5, "border_count": 32, "learning_rate": 0.12},
        size="iterations",
        cost=15,
        importance=_own_importances,
    ),
    "adaboost": Learner(
        "sklearn.ensemble.AdaBoostClassifier",
        space={"n_estimators": Span(25, 200), "learning_rate": Span(0.05, 1.5)},
        light={"n_estimators": 20},
        light_rows=1500,
        size="n_estimators",
        balanced_by_weights=True,
        refused_the_data=lambda estimator: hasattr(estimator, "estimators_"),  # made once the settings are accepted
        importance=_own_importances,
    ),
    "gradient_boosting": Learner(
        "sklearn.ensemble.GradientBoostingClassifier",
        space={
            "n_estimators": Span(50, 200),
            "learning_rate": Span(0.02, 0.3),
            "max_depth": Span(1, 5),
            "min_samples_leaf": Span(1, 30),
            "subsample": Span(0.5, 1.0),
        },
        light={"n_estimators": 20, "learning_rate": 0.25},
        light_rows=1500,
        size="n_estimators",
        importance=_own_importances,
    ),
    "knn": Learner(
        "sklearn.neighbors.KNeighborsClassifier",
        space={"n_neighbors": Span(3, 50)},
        light_rows=1500,
        most_rows=10_000,
        seeded=False,
        encoding="scaled",
    ),
    "svc": Learner(
        "sklearn.svm.SVC",
        space={"C": Span(0.05, 100.0), "gamma": Span(0.002, 1.0)},
        light_rows=600,
        most_rows=5_000,
        encoding="scaled",
    ),
    "mlp": Learner(
        "sklearn.neural_network.MLPClassifier",
        space={
            "hidden_layer_sizes": [16, 32, 64, 100],
            "alpha": Span(1e-5, 3.0),
            "learning_rate_init": Span(5e-4, 2e-2),
        },
        light={"hidden_layer_sizes": 32, "max_iter": 40, "learning_rate_init": 0.01},
        light_rows=1500,
        size="max_iter",
        cost=10,
        encoding="scaled",
    ),
    "logistic_regression": Learner(
        "sklearn.linear_model.LogisticRegression", space={"C": Span(1e-3, 100.0)}, encoding="scaled"
    ),
    "gam": _additive("Gam", {"C": Span(0.02, 10.0), "knots": Span(3, 10)}),
    "weights_of_evidence": _additive("WeightsOfEvidence", {"bins": Span(3, 20)}),
    "frequency_ratio": _additive("FrequencyRatio", {"bins": Span(3, 20)}),
}

# The boosters know a setting by several names, and refuse two of them together.
_SYNONYMS = {
    "xgboost": {"eta": "learning_rate", "lambda": "reg_lambda", "alpha": "reg_alpha", "seed": "random_state",
                "min_split_loss": "gamma", "nthread": "n_jobs"},
    "catboost": {"n_estimators": "iterations", "num_trees": "iterations", "num_boost_round": "iterations",
                 "eta": "learning_rate", "max_depth": "depth", "reg_lambda": "l2_leaf_reg",
                 "max_bin": "border_count", "random_seed": "random_state"},
}  # fmt: skip
# Threads and logging are ours to set, so these are passed over.
_OURS = {"n_jobs", "thread_count", "verbose", "verbosity", "silent", "logging_level", "allow_writing_files",
         "force_row_wise", "force_col_wise", "deterministic", "probability"}  # fmt: skip
_CLASS_WEIGHTS = {"class_weight", "class_weights", "auto_class_weights", "scale_pos_weight", "is_unbalance"}
# A study file is data: it must not make a library touch other files or machines.
_REFUSED = {"train_dir", "save_snapshot", "snapshot_file", "input_borders", "output_borders", "machines",
            "machine_list_filename", "num_machines", "forcedsplits_filename", "forcedbins_filename",
            "parser_config_file", "config"}  # fmt: skip


def rough_params(name: str, labels: np.ndarray) -> Params:
    """A third of the recommended trees, each of three times the effect. They rank the samples much as all would."""
    learner = LEARNERS[name]
    usual = learner.recommended(FitSize.of(labels))
    if not learner.size or learner.size not in usual:
        return {}
    rate = {"learning_rate": _ROUGHER * usual["learning_rate"]} if "learning_rate" in usual else {}
    return {learner.size: usual[learner.size] // _ROUGHER} | rate


def estimator_class(name: str) -> Any:
    module, _, attribute = LEARNERS[name].path.rpartition(".")
    return getattr(import_module(module), attribute)


def make(name: str, params: Params, labels: np.ndarray, seed: int, recommended: bool = False) -> Any:
    """An unfitted learner. Counts of neighbours and folds shrink to what so few `labels` allow."""
    learner, size = LEARNERS[name], FitSize.of(labels)
    start = {"random_state": seed} if learner.seeded else {}
    settings = {**start, **(learner.recommended(size) if recommended else {}), **params, **learner.fixed}
    if name == "knn" and isinstance(neighbours := settings.get("n_neighbors", 5), int):
        settings["n_neighbors"] = min(neighbours, len(labels))
    if isinstance(weights := settings.get("class_weight"), dict):  # TOML's keys are text
        settings["class_weight"] = {int(label): weight for label, weight in weights.items()}
    estimator = estimator_class(name)(**settings)
    if name == "svc":
        from sklearn.calibration import CalibratedClassifierCV

        return CalibratedClassifierCV(estimator, cv=min(5, size.rarer), ensemble=False)
    return estimator


def weighs_classes(params: Params) -> bool:
    """Whether a user's settings already make up for classes of unequal size."""
    return any(key.rpartition("__")[2] in _CLASS_WEIGHTS and value for key, value in params.items())


def standard_params(name: str, params: Params) -> dict[str, Any]:
    """A user's settings under the names that we use. The boosters would pass over a misspelt one."""
    if not params:
        return {}
    known = _known_names(name)
    standard: dict[str, Any] = {}
    for key, value in params.items():
        if key not in known:
            raise StudyError(f"it has no setting {key!r}. {suggestion(key, known)}", key=f"model.params.{name}")
        if known[key] in _REFUSED:
            raise StudyError(f"{key!r} reaches other files or machines. Remove it.", key=f"model.params.{name}")
        if known[key] in standard:
            raise StudyError(f"{known[key]!r} is set under two names. Remove {key!r}.", key=f"model.params.{name}")
        if known[key] not in _OURS:
            standard[known[key]] = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    return standard


def _known_names(name: str) -> dict[str, str]:
    """Every name of each setting, with the one that we use."""
    from inspect import signature

    kind = estimator_class(name)
    own = set(signature(kind).parameters if name == "catboost" else kind().get_params())
    known = {key: key for key in sorted(own)} | _SYNONYMS.get(name, {})
    if name == "lightgbm":
        from lightgbm.basic import _ConfigAliases

        for main, aliases in _ConfigAliases._get_all_param_aliases().items():
            known.update(dict.fromkeys(aliases, min(own.intersection(aliases), default=main)))
    return known
