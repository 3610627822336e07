"""The recommended defaults: additive learners, balanced scores, the spatial stack, groups, and slides per area."""

from collections import Counter
from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.class_weight import compute_sample_weight

import ecogeo_dask as eg
from ecogeo_dask.engine.shapley.exact import Coalitions, Shortcuts
from ecogeo_dask.engine.shapley.explainer import Explainer
from ecogeo_dask.engine.shapley.rows import rows_of_table
from ecogeo_dask.engine.storage import model_from_bytes
from ecogeo_dask.learn.diagnostics.capture import capture_breaks, capture_curve
from ecogeo_dask.learn.fitting.learners import LEARNERS
from ecogeo_dask.learn.fitting.stacking import meta_learner
from ecogeo_dask.learn.method import train
from ecogeo_dask.learn.validation import metrics
from ecogeo_dask.study.context import CONTEXT, POSITION, STEEPNESS
from ecogeo_dask.study.errors import StudyError
from ecogeo_dask.study.keys.sections import ModelSettings, ValidationSettings


def planted(count, risk, seed=0):
    """Generated samples whose log odds are `risk` of the table."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.random((count, 4)), columns=["x", "y", "slope", "noise"])
    return table.assign(label=rng.random(count) < expit(risk(table)))


@pytest.mark.parametrize("learner", ["weights_of_evidence", "frequency_ratio"])
def test_evidence_is_the_sum_of_the_log_weights_counted_by_pandas(learner, generated):
    samples = generated(400)
    samples = samples[(samples["label"] == 0) | (samples.index % 3 == 0)]
    slides = samples["label"] == 1
    count = slides.sum() // 10
    edges = np.quantile(samples["slope"], np.arange(1, count) / count, method="inverted_cdf")
    bins = {
        "rock": samples["rock"],
        "slope": pd.cut(samples["slope"], [-np.inf, *edges, np.inf], labels=False),
        "aspect": ((samples["aspect"] + 22.5) // 45 % 8).where(samples["aspect"] >= 0, -1),
    }
    ground = ~slides if learner == "weights_of_evidence" else slides | True
    expected = sum(
        np.log(
            (slides.groupby(b).transform("sum") + 1)
            / (ground.groupby(b).transform("sum") / ground.sum() * slides.sum() + 1)
        )
        for b in bins.values()
    )
    model = eg.fit(samples, learners=learner, factors=list(bins))
    np.testing.assert_allclose(model.predict_proba(samples)[:, 1], expit(expected), atol=1e-5)


def test_a_gam_finds_a_planted_curve_that_logistic_regression_cannot():
    samples = planted(4000, lambda t: 1.5 - 24 * (t["slope"] - 0.5) ** 2)
    found = eg.assess(samples, learners="gam", repeats=1)
    scores = {model: each["auc"]["mean"] for model, each in found.summary["scores"]["spatial"].items()}
    assert scores["gam"] > 0.78 and scores["logistic_regression"] < 0.55 < scores["weights_of_evidence"]
    curve = found.tables["effects"].query("model == 'gam' and factor == 'slope'")
    truth = -24 * ((curve["lower"] + curve["upper"]) / 2 - 0.5) ** 2
    assert np.corrcoef(curve["weight"], truth)[0, 1] > 0.98
    assert found.summary["importance"]["slope"] > 0.9


@pytest.mark.filterwarnings("ignore::ecogeo_dask.study.errors.StudyNote")
@pytest.mark.parametrize("learner", LEARNERS)
def test_scores_are_of_balanced_classes_whatever_the_ratio(learner):
    samples, fresh = planted(1500, lambda t: 3 * t["slope"] - 3.5), planted(4000, lambda t: 3 * t["slope"] - 3.5, 1)
    params = {"knn": {"n_neighbors": 60}, "svc": {"kernel": "linear"}, "mlp": {"learning_rate_init": 0.01}}
    model = eg.fit(samples, learners=learner, params={learner: params.get(learner, {})})
    scores = pd.Series(model_from_bytes(model.to_bytes()).predict_proba(fresh)[:, 1])
    assert samples["label"].mean() < 0.2
    assert scores.groupby(fresh["label"]).mean().mean() == pytest.approx(0.5, abs=0.07)


def test_classes_that_the_user_balances_are_not_balanced_again():
    samples = planted(1000, lambda t: 3 * t["slope"] - 3.5)
    model = eg.fit(
        samples, learners="logistic_regression", params={"logistic_regression": {"class_weight": "balanced"}}
    )
    assert pd.Series(model.predict_proba(samples)[:, 1]).groupby(samples["label"]).mean().mean() == pytest.approx(
        0.5, abs=0.01
    )


def test_balanced_scores_are_scikit_learns_weighted_ones():
    rng = np.random.default_rng(0)
    labels = (rng.random(300) < 0.1).astype(int)
    scores = expit(rng.normal(size=300) + labels)
    expected = precision_score(labels, scores > 0.5, sample_weight=compute_sample_weight("balanced", labels))
    assert metrics.scores(labels, scores, balanced=True)["precision"] == pytest.approx(expected)


def test_the_stack_moves_weight_from_a_member_that_misleads_but_never_below_zero():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=(5, 400))
    folds = [(each, expit(np.c_[4 * each - 2 + 2 * rng.normal(size=400), 2 - 4 * each])) for each in labels]
    good, bad = meta_learner(folds, 2, on_logits=True).shares
    assert good > 0.5 and bad == 0
    assert meta_learner([], 2, on_logits=True).shares.tolist() == [0.5, 0.5]


def test_nested_scoring_on_five_folds_takes_sixteen_fits_of_a_member(generated, fits_made):
    found = eg.assess(samples := generated(300), learners=["gam", "lightgbm"], repeats=1)
    assert sum(learner == "gam" for learner, *_ in fits_made) == 16 + 3  # and the random split's own
    stack, members = found.summary["stack"], found.model.members
    margins = sum(stack["weights"][name] * logit(members[name].predict_proba(samples)[:, 1]) for name in members)
    np.testing.assert_allclose(found.model.predict_proba(samples)[:, 1], expit(stack["intercept"] + margins), atol=1e-6)


def test_only_the_forest_and_the_fits_inside_a_scored_stack_take_few_negatives(fits_made):
    samples = planted(4500, lambda t: 3 * t["slope"] - 3.5)
    params = {"random_forest": {"n_estimators": 2}, "logistic_regression": {"class_weight": "balanced"}}
    found = eg.assess(samples, learners=["gam", "random_forest", "logistic_regression"], params=params, repeats=1)
    counts = pd.DataFrame(
        [(fit[0], *np.bincount(np.frombuffer(fit[-1], np.int8))) for fit in fits_made], columns=["learner", 0, 1]
    )
    few = (counts[0] == np.maximum(1000, 2 * counts[1])).groupby(counts["learner"]).sum()
    assert few[["gam", "random_forest", "logistic_regression"]].tolist() == [10 + 2, 19, 0]
    scores = pd.Series(found.model.members["random_forest"].predict_proba(samples)[:, 1])
    assert scores.groupby(samples["label"]).mean().mean() == pytest.approx(0.5, abs=0.05)


def test_only_the_fits_inside_a_scored_stack_have_fewer_trees_and_never_a_users(generated, fits_made):
    params = {"xgboost": {"n_estimators": 3}}
    found = eg.assess(generated(300), learners=["lightgbm", "xgboost"], params=params, repeats=1)
    settings = Counter((learner, given) for learner, _, given, *_ in fits_made)
    assert settings["lightgbm", "{}"] == 1 + 5 + 1  # the final fit, the folds and the random split
    assert settings["lightgbm", repr({"n_estimators": 50, "learning_rate": 3 * 0.05})] == 10 + 2
    assert settings["xgboost", repr(params["xgboost"])] >= 19
    assert {len(model.members["lightgbm"].form.roots) for model in (found.model, *found.fold_models)} == {150}


def test_a_held_out_folds_labels_never_reach_its_stack(generated):
    from ecogeo_dask.learn.data.table import read_samples
    from ecogeo_dask.learn.fitting.fitter import Fitter
    from ecogeo_dask.learn.fitting.lineup import Lineup
    from ecogeo_dask.learn.validation.folds import fold_splits
    from ecogeo_dask.learn.validation.split_models import fit_plans, make_plans

    settings, folds, found = ModelSettings(learners=["gam", "knn"]), np.arange(200) % 5, []
    for flipped in (0, 1):
        samples = generated(200)
        samples["label"] ^= flipped * (folds == 0)
        fitter = Fitter(read_samples(samples), 1)
        lineup, splits = Lineup.of(settings, recommended=True), fold_splits(np.arange(200), folds)[:1]
        plans = make_plans(fitter, lineup, settings, fitter.table.factors, splits)
        plans[0].stack_folds = folds
        fit_plans(plans, "")
        found.append(plans[0].probability("stack"))
    np.testing.assert_array_equal(*found)


@pytest.fixture(scope="module")
def with_context():
    samples, rng = planted(300, lambda t: 4 * t["slope"] - 2), np.random.default_rng(1)
    for name, column in CONTEXT.items():
        samples[name] = rng.normal(size=300) + samples["label"] * (column.group == POSITION)
    params = {"random_forest": {"n_estimators": 5}, "lightgbm": {"n_estimators": 20}}
    return samples, eg.assess(samples, learners=["random_forest", "lightgbm", "gam", "knn"], params=params, repeats=1)


def test_context_counts_as_two_factors_and_simple_methods_get_none(with_context):
    _, found = with_context
    importance = found.tables["importance"].groupby("model")["factor"].agg(list)
    assert importance["stack"][0] == POSITION and set(importance["stack"]) == {"slope", "noise", POSITION, STEEPNESS}
    assert set(importance["logistic_regression"]) == set(importance["weights_of_evidence"]) == {"slope", "noise"}
    assert set(found.tables["collinearity"]["factor"]) == {"slope", "noise"}


@pytest.mark.parametrize("method", [Coalitions, Shortcuts, None])
def test_a_group_of_context_is_one_player_in_the_definition_of_shapley_values(with_context, method):
    samples, found = with_context
    rows = rows_of_table(found.model, samples).astype("f4")
    explainer = Explainer(found.model, rows[:6], 0, exact=bool(method))
    explainer.enumeration, groups = method, list(explainer.factors.values())

    def worth(*players):
        mixed, taken = rows[:6].copy(), [at for player in players for at in groups[player]]
        mixed[:, taken] = rows[10, taken]
        return explainer.scores(mixed).mean(dtype=float)

    expected = [
        sum(
            (worth(*others, player) - worth(*others)) / (4 * comb(3, size))
            for size in range(4)
            for others in combinations(set(range(4)) - {player}, size)
        )
        for player in range(4)
    ]
    np.testing.assert_allclose(explainer(rows[10:11])[0][0], expected, atol=1e-5 if method else 0.01)


def test_large_units_get_no_credit_for_their_size():
    """Slides fall evenly by area, so only the size of a unit says whether it holds one."""
    rng = np.random.default_rng(0)
    units = pd.DataFrame(rng.random((3000, 2)), columns=["x", "y"]).assign(size=rng.lognormal(0, 1, 3000))
    slides = rng.poisson(0.4 * units["size"])
    units["label"] = slides > 0
    settings = ModelSettings(learners=["gam"]), ValidationSettings(repeats=1), 0, True
    plain, per_area = (
        train(units, *settings, **more) for more in ({}, {"slides": slides, "ground": units["size"].to_numpy()})
    )
    assert plain.summary["scores"]["spatial"]["gam"]["auc"]["mean"] > 0.7
    assert per_area.summary["scores"]["spatial"]["gam"]["auc"]["mean"] == pytest.approx(0.5, abs=0.03)
    assert roc_auc_score(units["label"], plain.model.predict_proba(units)[:, 1]) > 0.7
    assert np.std(per_area.model.predict_proba(units)[:, 1]) < 0.03


def test_a_break_is_the_floor_of_s_times_n_plus_one():
    scores = np.arange(1, 100) / 100
    assert capture_breaks(capture_curve(scores), [0.02, 0.10, 0.35]) == [0.02, 0.10, 0.35]
    assert capture_breaks(capture_curve(scores[:30]), [0.02, 0.10, 0.35]) == [0, 0.03, 0.10]


def test_zones_by_capture_hold_their_shares_of_fresh_slides():
    ground, fresh = (planted(20_000, lambda t: 5 * t["slope"] - 5, seed) for seed in (0, 1))
    samples = ground[ground["label"] | (ground.index < 2000)]
    found = eg.assess(samples, area=ground[-5000:], learners="gam", repeats=1)
    breaks = found.capture_breaks()
    zones = np.searchsorted(breaks, found.model.predict_proba(fresh[fresh["label"]])[:, 1], "right")
    assert np.bincount(zones) / len(zones) == pytest.approx([0.02, 0.08, 0.25, 0.65], abs=0.035)
    ratios = found.zone_tables(breaks, list("abcd"), by_rank=True)["zone_ratios"].query("model == 'gam'")
    assert list(ratios["positive_share"]) == pytest.approx([0.02, 0.08, 0.25, 0.65], abs=0.003)


def test_a_users_estimators_are_scored_on_the_same_folds(generated):
    samples = generated(200)
    by_name = make_column_transformer((OneHotEncoder(), ["rock"]), ("passthrough", ["slope"]))
    mine = {
        "mine": RandomForestClassifier(5, random_state=42),
        "picky": make_pipeline(by_name, LogisticRegression()),
        "gam": "gam",
    }
    found = eg.evaluate(samples, learners=mine, defaults="published", repeats=1, folds=2)
    ours = eg.evaluate(
        samples,
        learners="random_forest",
        params={"random_forest": {"n_estimators": 5}},
        defaults="published",
        repeats=1,
        folds=2,
    )
    pd.testing.assert_frame_equal(found.xs("mine", level="model"), ours.xs("random_forest", level="model"))
    assert found.loc[("spatial", "picky"), "auc"] > 0.75 and not hasattr(mine["mine"], "estimators_")
    assert list(found.loc["spatial"].index) == [*mine, "vote", "stack", "logistic_regression", "weights_of_evidence"]


@pytest.mark.parametrize(
    ("learners", "message"),
    [
        ({"mine": object()}, "no classifier with predict_proba"),
        ({"stack": LogisticRegression()}, "always scored"),
        ({"mine": LogisticRegression(solver="none")}, "'mine' failed"),
    ],
)
def test_a_users_estimator_at_fault_is_named(generated, learners, message):
    with pytest.raises(StudyError, match=message):
        eg.evaluate(generated(60), learners=learners)
