"""The `ecogeo` command, with something going wrong after the second task under a progress label.

python -m tests.workflow.interrupted LABEL ACTION ARGUMENTS...
"""

import contextlib
import itertools
import os
import signal
import sys

from ecogeo_dask import cli
from ecogeo_dask.workflow import terminal


def fill_the_disk():
    with contextlib.suppress(OSError), open(os.environ["BALLAST"], "wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))


ACTIONS = {
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "ctrl-c": lambda: os.killpg(0, signal.SIGINT),
    "fill": fill_the_disk,
}

if __name__ == "__main__":
    wanted, action = sys.argv.pop(1), ACTIONS[sys.argv.pop(1)]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a suite run in the background inherits SIG_IGN

    @contextlib.contextmanager
    def bar(_, label, total):
        done = itertools.count(1)
        yield lambda: label.lower().startswith(wanted) and next(done) == min(2, total) and action()

    terminal._bar = bar
    cli.main()
