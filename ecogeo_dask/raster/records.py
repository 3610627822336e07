"""The record that finishes an entry of the store, and vouches for the files beside it.

Entries are not synced to the disk, so a power cut may leave any of their files empty or cut short. The record
holds their sizes, and an entry that does not match it counts as unfinished.
"""

import json
from collections.abc import Collection, Mapping
from typing import Any

from ecogeo_dask.raster.folder import Damaged, Folder

RECORD = "ecogeo.json"
WORK = ".work"


def write_record(folder: Folder, files: Mapping[str, bytes], record: Mapping[str, Any]) -> None:
    """Write the files, and then their record."""
    for name, content in files.items():
        folder.write(name, content)
    sizes = {name: len(content) for name, content in files.items()}
    folder.write(RECORD, json.dumps({"format": 1, **record, "sizes": sizes}).encode())


def read_record(folder: Folder, *needed: str) -> dict[str, Any]:
    """The record. It and the `needed` files must be whole."""
    try:
        record = json.loads(folder.read(RECORD))
    except (json.JSONDecodeError, UnicodeDecodeError):
        raise Damaged.at(folder.path(RECORD)) from None
    _require_whole(folder, record, needed)
    return record


def _require_whole(folder: Folder, record: Mapping[str, Any], names: Collection[str]) -> None:
    if short := folder.cut_short({name: size for name, size in record.get("sizes", {}).items() if name in names}):
        raise Damaged.at(folder.path(short[0]))


def finished_record(folder: Folder) -> dict[str, Any] | None:
    """The record, if it and all its files are whole."""
    try:
        record = read_record(folder)
    except (FileNotFoundError, Damaged):
        return None
    return None if folder.cut_short(record.get("sizes", {})) else record


def work_folder(layers: Folder, name: str) -> Folder:
    """Where a store keeps what is not a layer."""
    return layers / (name + WORK)


def read_files(folder: Folder, *names: str) -> dict[str, bytes]:
    """These of the files that `Store.files` kept, or all."""
    record = read_record(folder)
    names = names or record["files"]
    _require_whole(folder, record, names)
    return {name: folder.read(name) for name in names}
