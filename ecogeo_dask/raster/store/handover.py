"""Hand the windows of a layer from one pass to the next, so that its files are decoded and warped only once."""

from collections.abc import Callable

import numpy as np

from ecogeo_dask.raster.folder import Damaged, Folder
from ecogeo_dask.raster.grid import Window
from ecogeo_dask.raster.layer import Derived, Layer
from ecogeo_dask.raster.store.array_files import load, save
from ecogeo_dask.study.errors import collecting_notes, note


class Leaving(Derived):
    """Leaves in a folder each window that the next pass has `wanted`. One that gave a note must be read again."""

    def __init__(self, layer: Layer, folder: Folder, wanted: Callable[[Window], bool]) -> None:
        super().__init__(layer)
        self.folder, self.wanted = folder, wanted

    def read(self, window: Window) -> np.ndarray:
        with collecting_notes() as notes:
            values = self.layer.read(window)
        for text in notes:
            note(text)
        if not notes and self.wanted(window):
            save(self.folder, _name(window), {"values": values})
        return values


class Taking(Derived):
    """Takes a window out of the folder if it was left there, which frees the disk as fast as the pass fills it."""

    def __init__(self, layer: Layer, folder: Folder) -> None:
        super().__init__(layer)
        self.folder = folder

    def read(self, window: Window) -> np.ndarray:
        try:
            values = load(self.folder, _name(window))["values"]
        except (FileNotFoundError, Damaged):
            return self.layer.read(window)
        self.folder.remove_file(_name(window))
        return values


def _name(window: Window) -> str:
    return "_".join(map(str, window))
