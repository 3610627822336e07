"""Scores and curves from labels and probabilities."""

from collections.abc import Sequence

import numpy as np

METRICS = ("auc", "accuracy", "precision", "recall", "f1")
CURVE_POINTS = 201
RELIABILITY_BINS = 10

Curve = dict[str, np.ndarray]


def auc(labels: np.ndarray, probability: np.ndarray) -> float:
    """The chance that a positive outscores a negative, ties counting half."""
    negatives, positives = np.sort(probability[labels == 0]), probability[labels == 1]
    beaten = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(beaten.sum() / (2 * len(negatives) * len(positives)))


def scores(labels: np.ndarray, probability: np.ndarray, balanced: bool = False) -> dict[str, float]:
    """`METRICS` and the Brier score. A sample is called positive above 0.5, as `predict` does."""
    called, positive, weights = probability > 0.5, labels == 1, _weights(labels, balanced)
    hits, calls, positives = (float(weights[mask].sum()) for mask in (called & positive, called, positive))
    return {
        "auc": auc(labels, probability),
        "accuracy": float(np.average(called == positive, weights=weights)),
        "precision": hits / calls if calls else 0.0,
        "recall": hits / positives,
        "f1": 2 * hits / (calls + positives),
        "brier": float(np.average((probability - labels) ** 2, weights=weights)),
    }


def _weights(labels: np.ndarray, balanced: bool) -> np.ndarray:
    """Scores on the scale of balanced classes are judged as if both classes were of one size."""
    return (1 / np.bincount(labels))[labels] if balanced else np.ones(len(labels))


def paired_interval(differences: np.ndarray, test_to_train: float) -> tuple[float | None, float | None]:
    """A 95% interval of the mean, widened because splits share samples (Nadeau and Bengio 2003)."""
    from scipy.special import stdtrit

    count = len(differences)
    if count < 2:
        return None, None
    half = stdtrit(count - 1, 0.975) * np.sqrt(differences.var(ddof=1) * (1 / count + test_to_train))
    return float(differences.mean() - half), float(differences.mean() + half)


Spans = tuple[np.ndarray, np.ndarray]


def rank_spans(positives: np.ndarray, others: np.ndarray, weights: np.ndarray | None = None, tie: float = 0) -> Spans:
    """For each positive's score, the shares of the others' weight that score above it, and at least it.

    Scores within `tie` of each other count as equal.
    """
    order = np.argsort(others)
    below = np.concatenate([[0], np.cumsum(np.ones(len(others)) if weights is None else weights[order])])
    above = 1 - below / below[-1]
    ranked = others[order]
    return above[np.searchsorted(ranked, positives + tie, "right")], above[np.searchsorted(ranked, positives - tie)]


def captured(spans: Sequence[Spans]) -> tuple[np.ndarray, np.ndarray, float]:
    """The share of positives within each top share of the others, and the area under that curve.

    Against negatives this is the ROC curve, and against the map a rate curve. A positive that ties with
    others is spread evenly over them, which draws the straight line between two thresholds.
    """
    start, end = (np.concatenate(parts) for parts in zip(*spans, strict=True))
    tied = end > start
    alone, first, width = np.sort(end[~tied]), start[tied], (end - start)[tied]
    x = np.linspace(0, 1, CURVE_POINTS)
    spread = np.array([np.clip((share - first) / width, 0, 1).sum() for share in x]) if len(first) else 0
    y = (np.searchsorted(alone, x + 1e-12, "right") + spread) / len(start)
    # Positives above every other rise at x = 0, so the origin is a point of its own.
    return np.append(0, x), np.append(0, y), float(1 - (start + end).mean() / 2)


def reliability(labels: np.ndarray, probability: np.ndarray, balanced: bool = False) -> Curve:
    """Mean probability and share of positives in each of ten equal bins that holds a sample."""
    bins = np.minimum((probability * RELIABILITY_BINS).astype(int), RELIABILITY_BINS - 1)
    counts = np.bincount(bins)
    used, weights = np.flatnonzero(counts), _weights(labels, balanced)
    totals = np.bincount(bins, weights)[used]
    return {
        "predicted": np.bincount(bins, weights * probability)[used] / totals,
        "observed": np.bincount(bins, weights * labels)[used] / totals,
        "count": counts[used],
    }
