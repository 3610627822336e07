"""Bind users' columns to a model's features, and cut them into batches of complete pixels."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ecogeo_dask.compute.jit import kernel
from ecogeo_dask.engine.columns import Column, Feature, class_name
from ecogeo_dask.engine.encoding import sine_cosine
from ecogeo_dask.raster.layer import frozen
from ecogeo_dask.study.errors import StudyError, listing
from ecogeo_dask.study.scales import Legend

FeaturePart = tuple[str, str]  # a feature's name and one of its parts
Binder = Callable[[np.ndarray], np.ndarray]  # from class codes to places in a feature's classes
Places = tuple[slice, slice | np.ndarray]  # a stretch of the pixels, and which of them are meant

_BATCH = 32_768
_MOST_TABLED_CODES = 2**16


class EngineInputs:
    """The kind of batch that an evaluator is built for: the numbers' precision, and each class's position."""

    def __init__(self, features: Sequence[Feature], precision: np.dtype) -> None:
        self.precision = precision
        self.classes: dict[str, dict[str | None, int]] = {
            f.name: {name: place for place, name in enumerate(f.classes)} for f in features
        }


@dataclass
class Batch:
    """Pixels with no missing value. A part holds floats or class positions, where an unseen class comes last."""

    size: int
    parts: dict[FeaturePart, np.ndarray]
    _encoded: dict[Column, np.ndarray] = field(default_factory=dict)

    def encoded(self, column: Column) -> np.ndarray:
        """A numeric column, worked out once for all the members that use it."""
        if not column.steps:
            return self.parts[column.feature, column.part]
        if column not in self._encoded:
            self._encoded[column] = frozen(column.encode(self.parts[column.feature, column.part]))
        return self._encoded[column]


@dataclass
class BoundColumns:
    """One flat array of numbers for each feature."""

    features: Sequence[Feature]
    arrays: list[np.ndarray]
    binders: dict[str, Binder]
    others: dict[str, np.dtype] = field(default_factory=dict)  # the types of a table's unused columns
    nullable: frozenset[str] = frozenset()  # a table's columns of pandas' Float32

    @property
    def precision(self) -> np.dtype:
        """The precision in which batches hold the numbers."""
        return self.precision_of(feature.name for feature in self.features if feature.scale != "categorical")

    def precision_of(self, names: Iterable[str]) -> np.dtype:
        """What scikit-learn would compute in, given these columns."""
        known = self.others | {f.name: array.dtype for f, array in zip(self.features, self.arrays, strict=True)}
        dtypes = {known[name] for name in names if name in known}
        return np.dtype(np.float32 if not dtypes or np.result_type(*dtypes) == np.float32 else np.float64)

    def refuse_doubtful_precision(self, names: Sequence[str]) -> None:
        """Refuse a scaler's mix of nullable and plain float32, whose precision depends on the steps before it."""
        plain = [name for name in names if name not in self.nullable]
        if 0 < len(plain) < len(names) and self.precision_of(plain) == np.float32:
            raise StudyError(
                f"The table has {listing(sorted(self.nullable.intersection(names)))} as nullable Float32, scaled with "
                'plain float32 columns, so its rounding is in doubt. Train and predict with astype("float32").'
            )

    def batches(self) -> Iterator[tuple[Places, Batch]]:
        """The pixels whose features are all finite, with their positions."""
        precision, length = self.precision, len(self.arrays[0])
        first, size, masks = 0, 0, []
        for start in range(0, length, _BATCH):
            complete, end = np.isfinite(self.arrays[0][start : start + _BATCH]), min(start + _BATCH, length)
            for array in self.arrays[1:] if complete.any() else ():
                complete &= np.isfinite(array[start:end])
            masks.append(complete)
            size += int(np.count_nonzero(complete))
            if 0 < size < _BATCH // 2 and end < length:  # too few to be worth a batch of their own
                continue
            if size:
                where = slice(first, end), slice(None) if size == end - first else np.concatenate(masks)
                yield where, Batch(size, self._parts(where, precision))
            first, size, masks = end, 0, []

    def _parts(self, where: Places, precision: np.dtype) -> dict[FeaturePart, np.ndarray]:
        parts = {}
        for feature, array in zip(self.features, self.arrays, strict=True):
            picked = array[where[0]][where[1]]
            if feature.scale == "categorical":
                parts[feature.name, "class"] = self.binders[feature.name](picked)
                continue
            numbers = {"value": picked}
            if feature.scale == "circular":
                numbers["sine"], numbers["cosine"] = sine_cosine(numbers["value"]).T
            for part, values in numbers.items():
                parts[feature.name, part] = frozen(np.ascontiguousarray(values, precision))
        return parts


def bind_layers(
    features: Sequence[Feature], layers: Mapping[str, np.ndarray], legends: Mapping[str, Legend]
) -> tuple[BoundColumns, tuple[int, ...]]:
    """Bind same-shaped arrays, whose classes are codes. Also gives their shape."""
    _require(features, list(layers))
    arrays = [_numbers(feature, layers[feature.name]) for feature in features]
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise StudyError(f"The factors differ in shape ({listing(sorted(shapes))}). Put them on one grid.")
    binders = {f.name: _code_binder(f, legends.get(f.name)) for f in features if f.scale == "categorical"}
    return BoundColumns(features, [array.reshape(-1) for array in arrays], binders), arrays[0].shape


def bind_table(features: Sequence[Feature], positions: Sequence[str], table: Any) -> BoundColumns:
    """Bind a DataFrame by name, or rows by the `positions` that the columns had in training."""
    columns = columns_of(table, features, positions)
    arrays = []
    binders: dict[str, Binder] = {}
    for feature in features:
        if feature.scale == "categorical":
            arrays.append(_class_places(feature, columns[feature.name]))
            binders[feature.name] = lambda places: places.astype(np.intp)
        else:
            arrays.append(_numbers(feature, columns[feature.name]))
    dtypes = list(table.dtypes.items()) if hasattr(getattr(table, "dtypes", None), "items") else []
    nullable = frozenset(str(name) for name, dtype in dtypes if str(dtype) == "Float32")
    return BoundColumns(
        features, arrays, binders, {str(name): _sklearn_dtype(dtype) for name, dtype in dtypes}, nullable
    )


def _sklearn_dtype(dtype: Any) -> np.dtype:
    """scikit-learn reads all but NumPy's own numbers as float64, even the nullable Float32 of pandas."""
    return dtype if isinstance(dtype, np.dtype) and dtype.kind in "fiub" else np.dtype(np.float64)


def unnamed(count: int) -> tuple[str, ...]:
    """The names of the columns of a model that was trained on an array."""
    return tuple(f"x{index}" for index in range(count))


def columns_of(table: Any, features: Sequence[Feature], positions: Sequence[str]) -> dict[str, Any]:
    """The columns of the training table that this one has, by their names and in their order in training."""
    if hasattr(table, "columns"):
        labels = list(table.columns)
        # LightGBM keeps its columns' names with underscores for spaces.
        named = {str(label).replace(" ", "_"): label for label in labels} | {str(c): c for c in labels}
        if tuple(positions) == unnamed(len(labels)) and not all(f.name in named for f in features):
            named = dict(zip(positions, labels, strict=True))
        _require(features, list(named))
        if twice := [f.name for f in features if labels.count(named[f.name]) > 1]:
            raise StudyError(f"The table has several columns named {listing(twice)}. Keep one of each.")
        wanted = [*positions, *(feature.name for feature in features)]
        return {name: table[named[name]] for name in wanted if name in named and labels.count(named[name]) == 1}
    rows = np.asarray(table, dtype=None if hasattr(table, "dtype") else object)
    for names in (positions, [feature.name for feature in features]):
        if rows.ndim == 2 and rows.shape[1] == len(names):
            return dict(zip(names, rows.T, strict=True))
    raise StudyError(
        f"The model takes rows of {len(positions)} columns ({listing(positions)}), but the array has shape "
        f"{rows.shape}. Pass such rows, or a DataFrame with these names."
    )


def _require(features: Sequence[Feature], names: list[str]) -> None:
    if missing := [feature.name for feature in features if feature.name not in names]:
        raise StudyError(
            f"The model needs {listing(missing)}, which the data lack: they have {listing(names)}. "
            "Add each missing factor under the name it had in training."
        )


def _numbers(feature: Feature, column: Any) -> np.ndarray:
    if np.ma.isMaskedArray(column):
        return np.ma.filled(column.astype(np.result_type(column.dtype, np.float32)), np.nan)
    values = np.asarray(column)
    try:
        nullable = hasattr(getattr(column, "dtype", None), "na_value")
        return values.astype(_sklearn_dtype(column.dtype if nullable else values.dtype), copy=False)
    except (TypeError, ValueError) as error:
        raise StudyError(f"The model needs numbers for {feature.name!r}: {error}.") from None


def _class_places(feature: Feature, column: Any) -> np.ndarray:
    """The place of each row's class among the feature's, or NaN where it has none."""
    import pandas as pd

    codes, found = pd.factorize(column)
    places = {name: place for place, name in enumerate(feature.classes)}
    table = [places.get(class_name(value), len(places)) for value in found]
    return np.array([*table, np.nan], np.float32).take(codes)


def _known_codes(feature: Feature, legend: Legend) -> dict[float, int]:
    """The codes that stand for one of the feature's classes, in rising order, with its place."""
    places = {name: place for place, name in enumerate(feature.classes)}
    codes = {float(code) for code in legend.classes}
    for name in feature.classes:
        with suppress(ValueError):
            codes.add(float(name))
    names = {
        code: class_name(legend.class_name(code) if code.is_integer() else code)
        for code in sorted(filter(math.isfinite, codes))
    }
    return {code: places[name] for code, name in names.items() if name in places}


def _code_binder(feature: Feature, legend: Legend | None) -> Binder:
    known, unseen = _known_codes(feature, legend or Legend()), len(feature.classes)
    codes = np.array([*known, np.inf])
    found = np.array([*known.values(), unseen])

    def search(values: np.ndarray) -> np.ndarray:
        listed = codes.astype(np.result_type(values.dtype, np.float32))
        at = np.searchsorted(listed, values)
        return np.where(listed[at] == values, found[at], unseen)

    if not known or codes[0] < 0 or codes[-2] > _MOST_TABLED_CODES:
        return search
    table = search(np.arange(codes[-2] + 2))

    def look_up(values: np.ndarray) -> np.ndarray:
        places = np.empty(len(values), np.intp)
        floats = values.astype(np.float32 if np.can_cast(values.dtype, np.float32) else np.float64, copy=False)
        return places if _look_up(frozen(floats), table, places) else search(values)

    return look_up


@kernel
def _look_up(codes: np.ndarray, table: np.ndarray, places: np.ndarray) -> bool:
    """Tell whether the table holds every code."""
    held, last = True, np.float32(len(table) - 1)
    for at in range(len(codes)):
        held &= (codes[at] >= 0) & (codes[at] <= last) & (codes[at] == np.floor(codes[at]))
    for at in range(len(codes) if held else 0):
        places[at] = table[np.uint32(codes[at])]
    return held
