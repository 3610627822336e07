"""Run many small tasks: on the active Dask client if there is one, else on this machine's threads.

Only a bounded number of tasks exists at a time, so neither the scheduler nor the client grows with
the job. Every task must be safe to repeat.
"""

import ctypes
import errno
import os
import sys
import threading
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from ecogeo_dask.study.errors import collecting_notes, note
from ecogeo_dask.threads import one_blas_thread

if TYPE_CHECKING:
    from distributed import Client

Result = TypeVar("Result")
Tracker = Callable[[str, int], AbstractContextManager[Callable[[], None]]]

RETRY_WAITS = (0.5, 2.0, 6.0, 15.0)  # seconds, after a read or write fails
_LASTING_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
_INLINE_BYTES = 64_000
_TASK_SECONDS = 0.2  # Dask spends 3 ms on a task, so quick items share one
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

# A command sets these: the first starts its cluster when a task needs it, the second draws progress.
client_source: ContextVar[Callable[[], "Client"] | None] = ContextVar("client_source", default=None)
tracker: ContextVar[Tracker | None] = ContextVar("tracker", default=None)

_inside_task: ContextVar[bool] = ContextVar("inside_task", default=False)
_unpacked: dict[str, Callable[[Any], Any]] = {}
_unpacking = threading.Lock()


def run_tasks(
    function: Callable[..., Result], items: Sequence[Any], *shared: Any, label: str = "", ahead: int = 16
) -> Iterator[Result]:
    """Yield `function(item, *shared)` for each item, in order.

    `shared` reaches each worker once. Up to `ahead` tasks a thread are under way or waiting to be
    yielded, each of up to half as many quick items: lower it when results are large. `label` names the progress bar.
    """
    if _inside_task.get():
        yield from (function(item, *shared) for item in items)
        return
    if not len(items):
        return
    client = active_client()
    call = partial(_with_shared, function, shared)
    track = tracker.get() if label else None
    with (
        _on_cluster(client, call) if client else _on_threads(call) as (submit, threads),
        track(label, len(items)) if track else nullcontext(lambda: None) as advance,
    ):
        waiting, size = iter(items), 1
        largest = max(1, min(ahead // 2, len(items) // (32 * threads)))  # so that all threads end together
        batches = iter(lambda: list(islice(waiting, size)), [])
        running = deque(map(submit, islice(batches, ahead * threads)))
        try:
            while running:
                results, notes, seconds = running[0].result()
                running.popleft()
                size = max(1, min(largest, int(_TASK_SECONDS * len(results) / max(seconds, 1e-6))))
                running.extend(map(submit, islice(batches, 1)))
                for text in notes:
                    note(text)
                for result in results:
                    advance()
                    yield result
        finally:
            if client and running:
                client.cancel(list(running))


def active_client() -> "Client | None":
    if source := client_source.get():
        return source()
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


def thread_count() -> int:
    """How many tasks run at once."""
    if client := active_client():
        return max(1, sum(client.nthreads().values()))
    from dask.system import CPU_COUNT

    return CPU_COUNT


@contextmanager
def _on_threads(call: Callable[[Any], Any]) -> Iterator[tuple[Callable[[Any], Any], int]]:
    from threadpoolctl import threadpool_limits

    threads = thread_count()
    pool, failures = ThreadPoolExecutor(threads), list[OSError]()

    def attempt(batch: list[Any]) -> tuple[list[Any], list[str], float]:
        if failures:  # each later batch would wait for the same dead store
            raise failures[0]
        try:
            return _attempt(call, batch)
        except OSError as error:
            failures.append(error)
            raise

    try:
        with one_blas_thread, threadpool_limits(1):
            yield lambda batch: pool.submit(attempt, batch), threads
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _on_cluster(client: "Client", call: Callable[[Any], Any]) -> Iterator[tuple[Callable[[Any], Any], int]]:
    import cloudpickle

    token = uuid.uuid4().hex
    payload: Any = cloudpickle.dumps(call)
    if len(payload) > _INLINE_BYTES:
        # One graph node, which the scheduler can run again. Scattered data dies with its workers.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            payload = client.submit(bytes, payload, key=f"shared-{token}")

    def submit(batch: list[Any]) -> Any:
        return client.submit(_on_worker, token, payload, batch, key=(f"ecogeo-{token}", uuid.uuid4().hex))

    yield submit, thread_count()


def _on_worker(token: str, payload: bytes, batch: list[Any]) -> tuple[list[Any], list[str], float]:
    import cloudpickle

    with _unpacking:
        if token not in _unpacked:
            for old in list(_unpacked)[:-1]:
                del _unpacked[old]
            _unpacked[token] = cloudpickle.loads(payload)
        call = _unpacked[token]
    return _attempt(call, batch)


def _with_shared(function: Callable[..., Result], shared: tuple[Any, ...], item: Any) -> Result:
    return function(item, *shared)


def _attempt(call: Callable[[Any], Result], batch: list[Any]) -> tuple[list[Result], list[str], float]:
    token, started = _inside_task.set(True), time.perf_counter()
    try:
        with collecting_notes() as notes:
            return [retrying(call, item) for item in batch], notes, time.perf_counter() - started
    finally:
        _inside_task.reset(token)


def retrying(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function that reads or writes, again after a wait if the storage fails in a way that may pass.

    Of nested calls the innermost does the waiting, and those around it pass its failure on.
    """
    for wait in RETRY_WAITS:
        try:
            return function(*arguments)
        except (FileNotFoundError, PermissionError, NotADirectoryError, IsADirectoryError):
            raise
        except OSError as error:
            if error.errno in _LASTING_ERRORS or hasattr(error, "retried"):
                raise
            time.sleep(wait)
    try:
        return function(*arguments)
    except OSError as error:
        vars(error)["retried"] = True
        raise


def _keep_freed_memory() -> None:
    """Dask starts workers whose glibc hands each tile's arrays back to the system, to be faulted in again.

    That slows some tasks by half, so any such process that loads our tasks gets larger thresholds.
    """
    started_by_dask = os.environ.get("MALLOC_TRIM_THRESHOLD_") == "65536"
    if started_by_dask and sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)


_keep_freed_memory()
