"""Ways to split samples: at random, by spatial blocks, and by kNNDM. Folds are numbered from 0."""

from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np

from ecogeo_dask.learn.data.sample_counts import FEWEST_IN_TRAINING
from ecogeo_dask.learn.data.table import Table, spread_over_classes, thinned
from ecogeo_dask.learn.fitting.jobs import Split
from ecogeo_dask.learn.fitting.quiet import quietly

TEST_SHARE = 0.3
STACK_FOLDS = 5
SEARCH_FOLDS = 3
SEARCH_ROWS = 4_000

_CLUSTERED_POINTS = 20_000  # k-means is fitted on at most so many
_DOUBLINGS = 4
_WARD_SITES = 3_000  # Ward's linkage takes memory by the square
_MATCHED_POINTS = 10_000
_LAYOUTS = 60
_LARGEST_FOLD = 0.5
_SAMPLE_BLOCKS = WeakKeyDictionary[Table, dict[tuple[int, int], np.ndarray | None]]()


def random_splits(labels: np.ndarray, repeats: int, seed: int) -> list[Split]:
    """Stratified 70/30 splits: those of scikit-learn's StratifiedShuffleSplit."""
    from sklearn.model_selection import StratifiedShuffleSplit

    splitter = StratifiedShuffleSplit(repeats, test_size=TEST_SHARE, random_state=seed)
    return [Split(np.sort(train), np.sort(test)) for train, test in splitter.split(labels, labels)]


def stratified_folds(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Those of a shuffled StratifiedKFold; fewer, if a class is smaller than `count`."""
    from sklearn.model_selection import StratifiedKFold

    splitter = StratifiedKFold(min(count, np.bincount(labels).min()), shuffle=True, random_state=seed)
    folds = np.empty(len(labels), np.int64)
    for fold, (_, test) in enumerate(splitter.split(labels, labels)):
        folds[test] = fold
    return folds


def fold_splits(rows: np.ndarray, folds: np.ndarray) -> list[Split]:
    return [Split(rows[folds != fold], rows[folds == fold]) for fold in range(folds.max() + 1)]


def sample_blocks(table: Table, count: int, seed: int) -> np.ndarray | None:
    """The `block_folds` of all samples. The validation and the stack ask for the same ones by default."""
    made = _SAMPLE_BLOCKS.setdefault(table, {})
    if (count, seed) not in made:
        made[count, seed] = None if table.points is None else block_folds(table.points, table.labels, count, seed)
    return made[count, seed]


def stack_folds(table: Table, seed: int) -> np.ndarray:
    """The folds of a spatially fitted stack. By default they are the validation's, whose fits serve both."""
    folds = sample_blocks(table, STACK_FOLDS, seed)
    return stratified_folds(table.labels, STACK_FOLDS, seed) if folds is None else folds


def splits_by_fold(table: Table, rows: np.ndarray, folds: np.ndarray) -> list[Split]:
    """Each leaves one of the `folds` out of `rows`, and predicts all folds that it was not fitted on.

    So leaving fold 2 out of what fold 1 leaves is the same fit as the other way round, and is made once. Unless `rows`
    are all the samples, the fits only weigh the members of a stack that is being scored, and may be rough.
    If `rows` cut through folds, no fit can be shared, and just two are made: on the odd folds and on the even ones.
    """
    groups = folds[rows] if np.isin(folds, folds[rows]).sum() == len(rows) else folds[rows] % 2
    trains = [rows[groups != group] for group in np.unique(groups)]
    enough = [train for train in trains if np.bincount(table.labels[train], minlength=2).min() >= FEWEST_IN_TRAINING]
    return [Split(train, np.flatnonzero(~np.isin(folds, folds[train])), len(rows) < len(table)) for train in enough]


def search_splits(table: Table, rows: np.ndarray, seed: int) -> list[Split]:
    """The folds on which factors and settings are compared: spatial ones, where the rows allow."""
    rows = rows[spread_over_classes(table.labels[rows], SEARCH_ROWS, seed)]
    labels, folds = table.labels[rows], None
    if table.points is not None:
        folds = block_folds(table.points[rows], labels, SEARCH_FOLDS, seed)
    return fold_splits(rows, stratified_folds(labels, SEARCH_FOLDS, seed) if folds is None else folds)


def block_folds(points: np.ndarray, labels: np.ndarray, count: int, seed: int) -> np.ndarray | None:
    """Whole k-means clusters as folds, or None if no clustering gives every fold both classes.

    One cluster a fold is tried first. Where the classes lie apart, ever smaller clusters are dealt out.
    Where one class is a mere speck among the other, no cluster would part it, so each is clustered alone.
    """
    for parts in ([np.arange(len(labels))], [np.flatnonzero(labels == label) for label in (0, 1)]):
        for doubling in range(_DOUBLINGS + 1):
            blocks, groups = count << doubling, np.empty(len(labels), np.int64)
            for part, rows in enumerate(parts):
                groups[rows] = part * blocks + _clusters(points[rows], blocks, 1 if doubling else 10, seed)
            if _usable(folds := _dealt_by_class(groups, labels, count), labels, count):
                return folds
    return None


def _clusters(points: np.ndarray, count: int, starts: int, seed: int) -> np.ndarray:
    from sklearn.cluster import KMeans

    points = points - points.mean(axis=0)
    fitted = points[thinned(len(points), _CLUSTERED_POINTS, seed)]
    with quietly():
        return KMeans(min(count, len(fitted)), n_init=starts, random_state=seed).fit(fitted).predict(points)


def _class_counts(groups: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(2 * groups + labels, minlength=2 * count).reshape(count, 2)


def _dealt_by_class(groups: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Give each group, the largest first, to the fold that has least of what the group holds."""
    sizes = _class_counts(groups, labels, groups.max() + 1) / np.bincount(labels)
    held = np.zeros((count, 2))
    fold_of = np.empty(len(sizes), np.int64)
    for group in np.argsort(-sizes.sum(axis=1), kind="stable"):
        fold_of[group] = np.lexsort((held.sum(axis=1), held @ sizes[group]))[0]
        held[fold_of[group]] += sizes[group]
    return fold_of[groups]


def _usable(folds: np.ndarray, labels: np.ndarray, count: int) -> bool:
    """Each fold has enough of both classes to score, a tenth of its due, and leaves enough to train on."""
    counts = _class_counts(folds, labels, count)
    totals = counts.sum(axis=0)
    scorable = counts >= np.maximum(1, totals // (10 * count))
    return bool((scorable & (totals - counts >= FEWEST_IN_TRAINING)).all())


def knndm_folds(
    points: np.ndarray, labels: np.ndarray, map_points: np.ndarray, count: int, seed: int
) -> np.ndarray | None:
    """Folds as far from each other as the map is from the samples (Linnenbrink et al. 2024).

    None if the samples are clustered and no layout gives every fold both classes.
    """
    from scipy.spatial import KDTree
    from scipy.stats import ks_2samp, wasserstein_distance

    tree = KDTree(points)
    probes = thinned(len(points), _MATCHED_POINTS, seed)
    to_sample = tree.query(points[probes], k=2)[0][:, 1]
    from_map = tree.query(map_points[thinned(len(map_points), _MATCHED_POINTS, seed)])[0]
    if ks_2samp(to_sample, from_map, alternative="greater", method="asymp").pvalue >= 0.05:
        return stratified_folds(labels, count, seed)

    def mismatch(folds: np.ndarray) -> float:
        distances = [
            KDTree(points[folds != fold], balanced_tree=False).query(points[probes[folds[probes] == fold]])[0]
            for fold in range(count)
        ]
        return wasserstein_distance(np.concatenate(distances), from_map)

    largest = max(_LARGEST_FOLD, 1.5 / count) * len(points)
    layouts = (
        folds
        for folds in _layouts(points - points.mean(axis=0), count, seed)
        if _usable(folds, labels, count) and np.bincount(folds).max() <= largest
    )
    return min(layouts, key=mismatch, default=None)


def _layouts(points: np.ndarray, count: int, seed: int) -> Iterator[np.ndarray]:
    """For ever more Ward clusters, the folds that come of dealing them along the first principal axis."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial import KDTree

    sites = points[thinned(len(points), _WARD_SITES, seed)]
    site_of = KDTree(sites).query(points)[1]
    merges = linkage(sites, "ward")
    axis = np.linalg.eigh(np.cov(points.T))[1][:, -1]
    along = (points * axis).sum(axis=1) * np.sign(axis[np.abs(axis).argmax()])
    for clusters in np.unique(np.geomspace(count, len(sites) - 2, _LAYOUTS).round().astype(int)):
        groups = np.unique(fcluster(merges, clusters, "maxclust")[site_of], return_inverse=True)[1]
        sizes = np.bincount(groups)
        order = np.argsort(np.bincount(groups, along) / sizes, kind="stable")
        # A cluster as large as a fold is one; the others take the remaining folds in turn.
        large = sizes[order] >= len(points) / count
        fold_of = np.empty(len(sizes), np.int64)
        fold_of[order[large]] = np.arange(large.sum())
        fold_of[order[~large]] = large.sum() + np.arange((~large).sum()) % max(1, count - large.sum())
        yield fold_of[groups]
