"""From an inventory to samples: one a pixel or cell, with negatives drawn where there are none."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import shapely

from ecogeo_dask.maps.cube import Columns, Cube, complete
from ecogeo_dask.maps.sampling.even_spread import POOL, spread_evenly
from ecogeo_dask.maps.sampling.gaps import Spots, gap_error
from ecogeo_dask.maps.sampling.survey import Survey
from ecogeo_dask.study.errors import StudyError, note
from ecogeo_dask.study.limits import MAX_SAMPLES

if TYPE_CHECKING:
    from ecogeo_dask.sources.labels.inventory import Inventory
    from ecogeo_dask.support.base import Support

_MOST_CANDIDATES = 4_000_000  # in one round, which reads the cube once
_MOST_ROUNDS = 8
_MOST_TRIED = 50_000  # outlines of places that are held at once
_FOR_A_SLIDE, _FEWEST_DRAWN, _MOST_DRAWN = 10, 2_000, 30_000  # negatives, by default


@dataclass
class Samples:
    columns: Columns  # x, y, label and the factors, in the grid's order
    counts: dict[str, int] = field(default_factory=dict)
    # From an inventory: the flat index of each sample as `place`, and the number of `slides` that it holds.
    places: Columns = field(default_factory=dict)
    drawn_share: float | None = None  # of the places where a negative could have been drawn; an estimate in large maps


@dataclass(frozen=True)
class Negatives:
    """How to draw negatives: `ratio` for each positive, over `buffer` metres from any."""

    ratio: float | None  # None is the default
    buffer: float
    seed: int
    recommended: bool = False  # more by default, and spread evenly

    @property
    def is_flexible(self) -> bool:
        """Tell whether no number was asked for, so that as many as there is room for will do."""
        return self.recommended and self.ratio is None

    def count(self, slides: np.ndarray) -> int:
        """How many to draw, for places that hold so many slides each."""
        if self.is_flexible and (total := int(slides.sum())):
            return max(total, min(max(_FOR_A_SLIDE * total, _FEWEST_DRAWN), _MOST_DRAWN))
        return round((1 if self.ratio is None else self.ratio) * np.count_nonzero(slides))


def sample_inventory(
    cube: Cube,
    predictors: Sequence[str],
    inventory: "Inventory",
    survey: Survey,
    negatives: Negatives | None,
    fewest: int = 0,
    unmoved: "Inventory | None" = None,
) -> Samples:
    """The factors at the labels and at drawn negatives. Gaps that leave a class under `fewest` samples are refused.

    `unmoved` is the inventory before its slides went to their crowns. Gaps are judged on it, as `check` does.
    """
    support = cube.support
    places, labelled, counts = locate_labels(survey, inventory)
    slides = labelled.pop("slides")
    wanted = negatives.count(slides) if negatives else 0
    if len(places) + wanted > MAX_SAMPLES:
        raise StudyError(
            f"{len(places) + wanted:,} samples are over the limit of {MAX_SAMPLES:,}. Thin them, or lower `ratio`."
        )
    population, rounds = _candidates(survey, inventory, wanted, negatives) if negatives else (0, iter(()))
    candidates = next(rounds, places[:0])
    spots = Spots.among(support, *locate_labels(survey, unmoved or inventory)[:2], between=wanted > 0)
    gathered = cube.gather(np.concatenate([places, spots.places, candidates]))
    ends = np.cumsum([len(places), len(spots.places)])
    spots.refuse_gaps(_rows(gathered, slice(*ends)), predictors, fewest)
    labelled |= _rows(gathered, slice(ends[0]))
    kept = complete(labelled, predictors)
    counts["on_missing_data"] = int((~kept).sum())
    _note_losses(counts, labelled, predictors, support.name)
    parts, eligible = [(places[kept], _rows(labelled, kept))], 0.0
    if negatives:
        tree = shapely.STRtree(np.concatenate([inventory.positives, inventory.left_out]))
        values = _rows(gathered, slice(ends[1], None))
        wanted = negatives.count(slides[kept])
        taken, drawn = places, 0
        while True:
            usable = np.flatnonzero(complete(values, predictors) & ~np.isin(candidates, taken))
            most = POOL * wanted if negatives.recommended else wanted - drawn
            pool, clear = _clear_of(tree, negatives.buffer, support, candidates, usable, most)
            eligible = drawn + population * clear * len(usable) / max(1, len(candidates))
            chosen = pool[spread_evenly(support, candidates[pool], wanted - drawn)]
            parts.append((candidates[chosen], at_centres(support, candidates[chosen], 0) | _rows(values, chosen)))
            taken, drawn = np.concatenate([taken, candidates[chosen]]), drawn + len(chosen)
            if drawn == wanted or not len(candidates := next(rounds, places[:0])):
                break
            values = cube.gather(candidates)
        counts["drawn"] = drawn
        if drawn < min(wanted, fewest):
            raise _no_room(_rows(gathered, slice(ends[1], None)), predictors, drawn, negatives.buffer, survey)
        if drawn < wanted and not negatives.is_flexible:
            note(f"Only {drawn:,} of {wanted:,} negatives could be drawn {negatives.buffer:g} m from the positives.")
    order = np.argsort(sampled := np.concatenate([part for part, _ in parts]))
    return Samples(
        {name: np.concatenate([rows[name] for _, rows in parts])[order] for name in labelled},
        counts,
        {"place": sampled[order], "slides": np.pad(slides[kept], (0, counts.get("drawn", 0)))[order]},
        min(1, counts["drawn"] / eligible) if eligible else None,
    )


def likely_places(survey: Survey, inventory: "Inventory", negatives: Negatives | None) -> np.ndarray:
    """The places that `sample_inventory` gathers first, which are usually all that it needs."""
    places, labelled, _ = locate_labels(survey, inventory)
    wanted = negatives.count(labelled["slides"]) if negatives else 0
    candidates = next(_candidates(survey, inventory, wanted, negatives)[1]) if negatives else places[:0]
    return np.concatenate([places, Spots.among(survey.support, places, labelled, wanted > 0).places, candidates])


def _no_room(candidates: Columns, predictors: Sequence[str], drawn: int, buffer: float, survey: Survey) -> StudyError:
    """Why too few negatives were drawn: the gaps of a factor, or else the buffer."""
    known = np.array([~np.isnan(candidates[name]) for name in predictors])
    known = known[:, known.any(axis=0)]
    if known.size and known.all(axis=0).mean() < 0.5:
        return gap_error(known, predictors, "the region", f"so only {drawn} negatives can be drawn")
    wider = "" if survey.polygon is None else ' If more ground was surveyed, set `surveyed` to its polygons or "all".'
    return StudyError(
        f"only {drawn} negatives can be drawn over {buffer:g} m from the positives, which is too few samples. "
        f"Lower `buffer`, or set a finer [grid] resolution, or smaller cells or units.{wider}"
    )


def locate_labels(survey: Survey, inventory: "Inventory") -> tuple[np.ndarray, Columns, dict[str, int]]:
    """The labelled places as flat indices, their x, y, label and number of slides, and how many labels were lost.

    Labels in one place are merged, and the place is positive if any of them is.
    """
    support = survey.support
    rows, columns = support.locate(inventory.x, inventory.y)
    inside = (rows >= 0) & (survey.is_hull | survey.holds(rows * support.grid.width + columns))
    x, y, label = inventory.x[inside], inventory.y[inside], inventory.label[inside]
    everywhere = (rows * support.grid.width + columns)[inside]
    order = np.lexsort((y, x, -label, everywhere))  # so that the order of a file's rows does not matter
    places, first, totals = np.unique(everywhere[order], return_index=True, return_counts=True)
    positives = np.bincount(np.searchsorted(places, everywhere), label, len(places))
    merged = _rows({"x": x, "y": y, "label": label.astype(np.int64)}, order[first])
    merged["slides"] = positives.astype(np.int64)
    counts = {
        "given": len(inside),
        "outside": int((rows < 0).sum()),
        "merged": int((totals - 1).sum()),
        "conflicting": int(((positives > 0) & (positives < totals)).sum()),
    }
    if unsurveyed := int((~inside).sum()) - counts["outside"]:
        counts["unsurveyed"] = unsurveyed
    if unsurveyed and not len(places):
        raise StudyError(
            f"none of the {unsurveyed:,} labels in the region lies in it. Check its file and `crs`.", "labels.surveyed"
        )
    return places, merged, counts


def at_centres(support: "Support", places: np.ndarray, label: int) -> Columns:
    x, y = support.centres(*np.divmod(places, support.grid.width))
    return {"x": x, "y": y, "label": np.full(len(places), label, np.int64)}


def _rows(columns: Columns, index: np.ndarray | slice) -> Columns:
    return {name: values[index] for name, values in columns.items()}


def _candidates(
    survey: Survey, inventory: "Inventory", wanted: int, negatives: Negatives
) -> tuple[int, Iterator[np.ndarray]]:
    """How many places there are to draw from, and rounds of them in a uniformly random order, none twice in a round."""
    random, support = np.random.default_rng(negatives.seed), survey.support
    if inventory.candidates is not None:
        rows, columns = support.locate(*inventory.candidates.T)
        places = np.unique((rows * support.grid.width + columns)[rows >= 0])
        places = places[survey.holds(places)]
        return len(places), iter([random.permutation(places)])
    size = survey.count
    counts = [min(size, _MOST_CANDIDATES, (20 * wanted + 1000) * 8**turn) for turn in range(_MOST_ROUNDS)]
    counts = counts[: counts.index(size) + 1] if size in counts else counts
    return size, (survey.places(random.choice(size, count, replace=False)) for count in counts)


def _clear_of(
    tree: shapely.STRtree, buffer: float, support: "Support", places: np.ndarray, usable: np.ndarray, wanted: int
) -> tuple[np.ndarray, float]:
    """The first `wanted` of `usable` whose whole pixel or cell lies beyond `buffer` of every slide.

    Also give the share of those tried that do.
    """
    clear, tried = usable[:0], 0
    while tried < len(usable) and len(clear) < wanted:
        part = usable[tried : tried + min(2 * wanted + 100, _MOST_TRIED)]
        near = support.near(tree, buffer, *np.divmod(places[part], support.grid.width))
        clear = np.concatenate([clear, np.delete(part, near)])
        tried += len(part)
    return clear[:wanted], len(clear) / max(1, tried)


def _note_losses(counts: dict[str, int], labelled: Columns, predictors: Sequence[str], support: str) -> None:
    place = support.removesuffix("s")
    gaps = ", ".join(f"{name}: {lost:,}" for name in predictors if (lost := np.isnan(labelled[name]).sum()))
    reasons = {
        "outside": "Labels dropped as outside the region: {:,}.",
        "unsurveyed": "Labels dropped as outside the surveyed area: {:,}.",
        "merged": f"Labels merged with another in the same {place}: {{:,}}.",
        "conflicting": f"{support.capitalize()} that held labels of both classes: {{:,}}. Each counts as positive.",
        "on_missing_data": f"Labels dropped where a factor is missing: {{:,}} ({gaps}).",
    }
    for reason, text in reasons.items():
        if counts.get(reason):
            note(text.format(counts[reason]))
    if counts["outside"] + counts["on_missing_data"] and not complete(labelled, predictors).any():
        raise StudyError(
            f"none of the {counts['given']:,} labels is usable: {counts['outside']:,} lie outside the region and "
            f"{counts['on_missing_data']:,} on missing data{f' ({gaps})' if gaps else ''}. "
            "Check their `crs`, the boundary and those factors."
        )
