"""The commands that take no study. A first demo also compiles the kernels, once for each installation."""

import os
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.features import command
from benchmarks.timing import seconds


def table():
    yield "| Command | Seconds |"
    yield "|---|--:|"
    for word in "--help", "schema":
        yield f"| `ecogeo {word}` | {seconds(partial(command, word))[0]:.2f} |"
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["NUMBA_CACHE_DIR"] = scratch
        for name in "the first", "a later one":
            demo = partial(command, "demo", Path(scratch, name))
            yield f"| `ecogeo demo`, {name} | {seconds(demo, 1, warm=False)[0]:.0f} |"


if __name__ == "__main__":
    print(*table(), sep="\n")
