"""Pools of workers: processes on this machine, or the workers of a Dask cluster."""

import os
import queue
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing import Pipe
from typing import Any

from tqdm import tqdm

from scnn.errors import ConfigError, TrainingError
from scnn.experiments import resources

CONNECT_TIMEOUT_SECONDS = 10


class LocalPool:
    """One worker process per entry of `environments`.

    Each worker has its own loky executor, so that it can be pinned to a GPU and its crash fails no other call. loky
    does not import `__main__` in its workers, so scripts need no guard. Workers start on demand, and exit when the
    pool is closed or this process dies.
    """

    def __init__(self, environments: list[dict[str, str]]) -> None:
        self._threads = ThreadPoolExecutor(len(environments))
        self._heartbeat_reader, self._heartbeat_writer = Pipe(duplex=False)
        self._idle_workers: queue.LifoQueue[tuple[dict[str, str], Any]] = queue.LifoQueue()
        for environment in reversed(environments):
            # PYTHONSAFEPATH keeps a user's random.py from shadowing the standard library.
            self._idle_workers.put((environment | {"PYTHONSAFEPATH": "1"}, None))

    def send_payload(self, payload: bytes) -> Any:
        """Return the argument through which calls receive `payload`."""
        return payload

    def submit(self, function: Callable[..., Any], /, *args: Any) -> Future[Any]:
        return self._threads.submit(self._call_in_worker, function, *args)

    def close(self) -> None:
        """Cancel the pending calls and terminate the running ones."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._heartbeat_writer.close()
        self._threads.shutdown()
        while not self._idle_workers.empty():
            if executor := self._idle_workers.get()[1]:
                executor.shutdown(kill_workers=True)
        self._heartbeat_reader.close()

    def _create_executor(self, environment: dict[str, str]) -> Any:
        import loky

        # A nested function is pickled by value, so the worker runs it before it imports any framework.
        def initialize_worker(heartbeat: Any) -> None:
            def wait_for_parent() -> None:
                try:
                    heartbeat.recv()  # nothing is sent: this raises when the parent's end closes
                finally:
                    os._exit(1)

            # tqdm's default lock is a named semaphore, which a terminated worker would leak with a warning.
            tqdm.set_lock(threading.RLock())
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            threading.Thread(target=wait_for_parent, daemon=True).start()

        return loky.ProcessPoolExecutor(
            1, initializer=initialize_worker, initargs=(self._heartbeat_reader,), env=environment
        )

    def _call_in_worker(self, function: Callable[..., Any], /, *args: Any) -> Any:
        from loky.process_executor import TerminatedWorkerError

        environment, executor = self._idle_workers.get()
        try:
            executor = executor or self._create_executor(environment)
            return executor.submit(function, *args).result()
        except TerminatedWorkerError as error:
            executor.shutdown()
            executor = None
            cause = "".join(f" by {name}" for name in re.findall(r"(SIG[A-Z]+)\(", str(error)))
            raise TrainingError(
                f"The worker process was terminated{cause}. If it ran out of memory, reduce `workers`."
            ) from error
        finally:
            self._idle_workers.put((environment, executor))


class DaskPool:
    """The workers of the Dask scheduler at `address`."""

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client

            self._client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except ImportError:
            raise ConfigError("`scheduler` requires Dask. Install split-complex-cnn[cluster].") from None
        except (OSError, ValueError) as error:
            raise ConfigError(f"Cannot connect to `scheduler={address!r}`: {error}") from error
        self._executor = self._client.get_executor(pure=False)

    def send_payload(self, payload: bytes) -> Any:
        """Send `payload` to the cluster once, and return the argument through which calls receive it."""
        # Unlike scattered data, the result of a task survives the loss of the worker that holds it.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(bytes, payload, pure=False)

    def submit(self, function: Callable[..., Any], /, *args: Any) -> Future[Any]:
        return self._executor.submit(function, *args)

    def close(self) -> None:
        self._client.close()


type Pool = LocalPool | DaskPool


@contextmanager
def open_pool(scheduler: str | None, workers: int | None) -> Iterator[Pool]:
    """Yield the workers of `scheduler` or, without one, `workers` local processes."""
    pool = DaskPool(scheduler) if scheduler else LocalPool(resources.create_worker_environments(workers))
    try:
        with warnings.catch_warnings():
            # loky replaces a worker whose memory has grown between calls, and warns although no call is lost.
            warnings.filterwarnings("ignore", "A worker (stopped|was restarted) while some jobs were given")
            yield pool
    finally:
        pool.close()


def get_result(future: Future[Any]) -> Any:
    """Return a call's result, or raise its exception."""
    try:
        return future.result()
    except CancelledError:  # Dask cancels all calls, without a message, when it loses its scheduler
        raise TrainingError("The Dask scheduler disconnected or canceled the run.") from None
