"""The store of layers and small files, from which a run resumes.

An entry's name holds a key made from everything that decides its content. So an existing entry is never out of date,
writing one twice does no harm, and a run that was killed goes on from the tiles that it had written.
"""

import json
import os
import re
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, dropwhile
from typing import Any

import numpy as np

from ecogeo_dask.compute.steps import on_a_worker
from ecogeo_dask.compute.tasks import run_tasks, thread_count
from ecogeo_dask.raster.folder import Damaged, Folder, in_background, is_remote, overlapped
from ecogeo_dask.raster.grid import Grid, Window
from ecogeo_dask.raster.layer import Layer
from ecogeo_dask.raster.store.overviews import OverviewParts
from ecogeo_dask.raster.store.picks import Picks
from ecogeo_dask.raster.store.records import (
    RECORD,
    WORK,
    entry_name,
    files_of,
    finished_record,
    work_folder,
    write_record,
)
from ecogeo_dask.raster.store.stored_layer import StoredLayer, Tally
from ecogeo_dask.raster.store.tally import only_where_weighted, tally_of
from ecogeo_dask.study.errors import StudyError, blaming, collecting_notes, note, path_shortener
from ecogeo_dask.study.limits import MAX_CLASSES
from ecogeo_dask.study.scales import Legend

ENTRY = re.compile(rf".+-[0-9a-f]{{16}}(-\d+\.zarr|{re.escape(WORK)})")
_VALUE = "value.json"
_FINISHED_TOGETHER = 10  # layers, whose overviews one task holds


@dataclass(frozen=True)
class Mask:
    """Where values are kept: `weights` is NaN elsewhere, and in all windows that `touches` rejects."""

    weights: Layer
    touches: Callable[[Window], bool]


@dataclass
class Store:
    folder: Folder
    tiles_computed: int = 0
    tiles_reused: int = 0
    used: set[str] = field(default_factory=set)
    chunk_counts: dict[str, int] = field(default_factory=dict)  # of the layers among those, by entry

    @cached_property
    def _entries(self) -> set[str]:
        """The names in the store, which are listed again for each pass."""
        return self.folder.names()

    def find(self, keys: Mapping[str, str]) -> dict[str, StoredLayer]:
        """Those of the layers that are finished and whole, at whatever tile size."""
        entries, found = sorted(self._entries), {}
        for name, key in keys.items():
            start = entry_name(name, key) + "-"
            for entry in entries:
                if entry.startswith(start) and (layer := StoredLayer.finished(self.folder / entry)):
                    found[name] = layer
                    break
        return found

    def has_layer(self, name: str) -> bool:
        """Whether a layer of this name was begun, under any key."""
        return any(entry.startswith(entry_name(name, "")) for entry in self._entries)

    def has_files(self, entry: str) -> bool:
        """Whether `files` has finished this entry."""
        return bool(finished_record(work_folder(self.folder, entry)))

    def share_left(self, name: str, key: str, grid: Grid, tile: int) -> float:
        """How much of a layer is still to be computed, from 0 to 1."""
        if not any(entry.startswith(entry_name(name, key)) for entry in self._entries):
            return 1
        chunks = self._unfinished(name, key, grid, Legend(), tile).chunks
        return 0 if self.find({name: key}) else len(chunks.pending()) / len(chunks.tiles)

    def _unfinished(self, name: str, key: str, grid: Grid, legend: Legend, tile: int) -> StoredLayer:
        return StoredLayer(self.folder / f"{entry_name(name, key)}-{tile}.zarr", name, grid, legend, tile)

    def layers(
        self,
        keys: Mapping[str, str],
        make: Callable[[list[str]], Mapping[str, Layer]],
        mask: Mask,
        tile: int,
        label: str,
        notes: Mapping[str, list[str]] = {},
        picks: Callable[[], Picks | None] = lambda: None,
    ) -> dict[str, StoredLayer]:
        """The layers with these keys, stored. `make` is asked for those that are not there, and may add `notes`.

        `picks` is asked for the places at which to put the values of those layers aside.
        """
        vars(self).pop("_entries", None)
        found = self.find(keys)
        self.tiles_reused += sum(len(layer.chunks.tiles) for layer in found.values())
        if absent := [name for name in keys if name not in found]:
            made = make(absent)
            for name in absent:
                found[name] = self._unfinished(name, keys[name], made[name].grid, made[name].legend, tile)
                found[name].notes += notes.get(name, [])
            found |= self._fill({name: (made[name], found[name]) for name in absent}, mask, label, picks())
        found = {name: found[name] for name in keys}  # notes keep their order, whichever layers were there
        for layer in found.values():
            self.used.add(layer.entry)
            self.chunk_counts[layer.entry] = len(layer.chunks.tiles)
            for text in layer.notes:
                note(text)
        return found

    def _fill(
        self, pairs: Mapping[str, tuple[Layer, StoredLayer]], mask: Mask, label: str, picks: Picks | None
    ) -> dict[str, StoredLayer]:
        """One task a tile makes all the layers. Tiles that an earlier run wrote are only read, to tally them."""
        targets, begun = [target for _, target in pairs.values()], self._entries
        del self._entries
        tiles = targets[0].chunks.tiles
        pending = {each.name: set(each.chunks.pending() if each.entry in begun else tiles) for each in targets}
        items = [(tile, [name for name in pairs if tile in pending[name]]) for tile in tiles if mask.touches(tile)]
        self.tiles_computed += (computed := sum(map(len, pending.values())))
        self.tiles_reused += len(tiles) * len(pairs) - computed
        scratch = entry_name("overviews", uuid.uuid4().hex[:16]) + WORK
        parts = OverviewParts(self.folder / scratch, targets[0].grid.window, targets[0].step)
        noted = any(each.entry in begun for each in targets)  # whether any layer may have notes stored with it
        results = run_tasks(_store_tile, items, pairs, mask.weights, parts, picks, path_shortener(), label=label)
        for tallies, has_notes in results:
            noted |= has_notes
            for target, tally in zip(targets, tallies, strict=True):
                target.tally.add(tally)
                if len(target.tally.classes) > MAX_CLASSES:
                    raise StudyError(
                        f"over {MAX_CLASSES:,} classes, which is the limit. "
                        'Merge classes, or use kind = "continuous" if the values are measurements.',
                        key=f"factors.{target.name}",
                    )
        size = min(_FINISHED_TOGETHER, -(-len(targets) // thread_count()))
        groups = [(start, targets[start : start + size]) for start in range(0, len(targets), size)]
        records = chain(*run_tasks(_finish, groups, [tile for tile, _ in items], parts, noted))
        self.folder.remove(scratch)
        return {each.name: StoredLayer.open(each.folder, record) for each, record in zip(targets, records, strict=True)}

    def entry_holding(self, url: str) -> str | None:
        """The entry that a file lies in, also through links."""
        top, path = (each if is_remote(each) else os.path.realpath(each) for each in (self.folder.url, url))
        entry = path.replace(os.sep, "/").removeprefix(top.replace(os.sep, "/") + "/").partition("/")[0]
        return entry if ENTRY.fullmatch(entry) else None

    def discard(self, url: str) -> bool:
        """Remove a damaged file, with its whole entry unless that is a layer. Gives whether it lay in the store."""
        if not (entry := self.entry_holding(url)):
            return False
        self.folder.remove(f"{entry}/{RECORD}")
        self.folder.remove(entry if entry.endswith(WORK) else url.removeprefix(self.folder.path("")))
        return True

    def work(self, name: str) -> Folder:
        """A folder for what is not a layer. `name` ends in a key."""
        self.used.add(name + WORK)
        return work_folder(self.folder, name)

    def files(self, name: str, make: Callable[[], Mapping[str, bytes]], *, afar: bool = False) -> dict[str, bytes]:
        """Files that are made once and kept, with the notes made meanwhile.

        With `afar`, a worker makes and writes them. `make` must then be picklable, and read only from the store.
        """
        folder = self.work(name)
        if record := finished_record(folder):
            files, notes = files_of(folder, record, record["files"]), record["notes"]
        else:
            files, notes = on_a_worker(_make_files, folder, make) if afar else _make_files(folder, make)
        for text in notes:
            note(text)
        return files

    def value(self, name: str, make: Callable[[], Any], *, afar: bool = False) -> Any:
        """A result that is made once and kept as JSON, in the way of `files`."""
        return json.loads(self.files(name, lambda: {_VALUE: json.dumps(make()).encode()}, afar=afar)[_VALUE])


def _make_files(folder: Folder, make: Callable[[], Mapping[str, bytes]]) -> tuple[dict[str, bytes], list[str]]:
    with collecting_notes() as notes:
        files = dict(make())
    write_record(folder, files, {"files": list(files), "notes": notes})
    return files, notes


def _store_tile(
    item: tuple[Window, list[str]],
    pairs: Mapping[str, tuple[Layer, StoredLayer]],
    weights: Layer,
    parts: OverviewParts,
    picks: Picks | None,
    shorten: Callable[[str], str],
) -> tuple[list[Tally], bool]:
    tile, pending = item
    if not is_remote(parts.folder.url):  # there, asking would cost as much as writing again
        # A task runs again if its worker dies before the client has its result. Layers are written in order.
        pending = list(dropwhile(lambda name: pairs[name][1].chunks.has(tile), pending))
    weight = weights.read(tile)
    masked = np.isnan(weight).any()
    tallies, samples, picked, noted = [], [], {}, False
    places = picks.within(tile) if picks else np.empty(0, np.int64)
    with in_background(parts.folder.url) as start:
        for name, (layer, target) in pairs.items():
            values = None
            if name not in pending:
                with suppress(Damaged):
                    values = target.read(tile)
            if is_new := values is None:
                with collecting_notes() as notes, blaming(f"factors.{name}"):
                    values = layer.read(tile)
                for text in notes:
                    target.keep_note(f"{name}: {shorten(text)}")
                    noted = True
                values = only_where_weighted(values, weight) if masked else values
            tallies.append(tally_of(values, weight, layer.legend.scale == "categorical"))
            samples.append(parts.sample(tile, values))
            picked[target.entry] = values.take(places)
            if is_new:  # last, since writing pushes the values out of the processor's cache
                start(target.chunks.write, tile, values)
        parts.write(tile, samples)
        if picks:
            picks.write(tile, places, picked)
    return tallies, noted


def _finish(
    group: tuple[int, list[StoredLayer]], inside: list[Window], parts: OverviewParts, noted: bool
) -> list[dict[str, Any]]:
    """Write the empty chunks, overviews and records of some layers of a pass, and return the records."""
    start, targets = group
    outside = set(targets[0].chunks.tiles).difference(inside)

    def finish(pair: tuple[StoredLayer, np.ndarray]) -> dict[str, Any]:
        pair[0].chunks.write_blanks(outside)
        return pair[0].finish(pair[1], noted)

    return overlapped(parts.folder.url, finish, zip(targets, parts.join(inside, start, len(targets)), strict=True))
