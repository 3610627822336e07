"""Working with a cluster that we did not start: are its workers like us, and can they see our files?"""

import os
import platform
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from ecogeo_dask.raster.folder import Folder, filesystem, is_remote, shown
from ecogeo_dask.sources.files import fingerprint
from ecogeo_dask.study.errors import StudyError
from ecogeo_dask.workflow.inputs import digest, versions

if TYPE_CHECKING:
    from distributed import Client


def check_workers(client: "Client", claim: str) -> None:
    """Refuse workers that would compute otherwise than we do, or that cannot reach the output folder."""
    client.wait_for_workers(1)
    ours = {"python": ".".join(platform.python_version_tuple()[:2])} | {
        name.removesuffix("-cpu"): version for name, version in versions().items()
    }
    for address, theirs in client.run(_version_probe(), list(ours)).items():
        if differing := [f"{name} {theirs[name]} (here {ours[name]})" for name in ours if theirs[name] != ours[name]]:
            raise StudyError(
                f"The worker {address} has {', '.join(differing)}. Install the same versions on the workers and "
                "here, so that results do not depend on where a tile is computed."
            )
    for address, problem in client.run(_problem_reading, claim).items():
        if problem:
            folder = shown(claim.rpartition("/")[0])
            raise StudyError(
                f"The worker {address} cannot read the output folder {folder} ({problem}). Give --out on object "
                "storage or a shared disk, and give the workers its credentials and library."
            )


def _version_probe() -> object:
    # A local function is sent whole, so it also runs where ecogeo-dask is not installed.
    def probe(names: list[str]) -> dict[str, str]:
        import platform
        from importlib.metadata import distributions

        found = {name: [*distributions(name=name), *distributions(name=f"{name}-cpu")] for name in names}
        installed = {name: both[0].version if both else "missing" for name, both in found.items()}
        return installed | {"python": ".".join(platform.python_version_tuple()[:2])}

    return probe


def _problem_reading(url: str) -> str:
    try:
        fs, path = filesystem(url)
        fs.cat_file(path)
    except Exception as error:  # each storage library has its own
        return type(error).__name__
    return ""


def stage(client: "Client", files: Sequence[str], folder_for: Callable[[str], Folder]) -> dict[str, str]:
    """Copy local files to the output store, unless every worker sees them as we do. Gives their new URLs."""
    marks = {file: fingerprint(file) for file in files if not is_remote(file)}
    if not marks or all(client.run(_sees, marks).values()):
        return {}
    # Files keep their places relative to each other, which sidecars and VRTs rely on.
    root = os.path.commonpath([os.path.dirname(os.path.abspath(file)) for file in marks])
    names = {file: os.path.relpath(file, root).replace(os.sep, "/") for file in marks}
    folder = folder_for(f"inputs-{digest(list(names.values()), list(marks.values()))}")

    def upload(file: str) -> None:
        if not folder.has(names[file]) or folder.cut_short({names[file]: os.path.getsize(file)}):
            with folder.creating(names[file]) as draft:
                shutil.copyfile(file, draft)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(upload, marks))
    return {file: folder.path(name) for file, name in names.items()}


def _sees(marks: dict[str, str]) -> bool:
    return all(os.access(file, os.R_OK) and fingerprint(file) == mark for file, mark in marks.items())
