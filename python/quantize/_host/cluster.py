"""Runs the library's tasks on Ray, which schedules them, stores their parts, and retries those of a lost worker."""

import atexit
import contextlib
import threading
from typing import Any

import numpy as np
import ray

from .. import _jobs, _native
from .._errors import Error, summary_of, with_help
from . import connection

#: A fit has too little work for more.
MOST_CPUS_PER_TASK = 8
RETRIES = 3

# This must come before Ray's own clean-up, and so be registered after it.
atexit.register(_native.end_host_calls)


@ray.remote(max_retries=RETRIES)
def work(threads: int, *parts: np.ndarray) -> bytes | Error:
    """The job's own error is returned, so that it reaches the user without Ray's traceback."""
    options = _jobs.native_options({"threads": threads})
    try:
        return _jobs.finish(_native.run_task((part.tobytes() for part in parts), options))
    except Error as error:
        return error


class Cluster:
    """One job's use of Ray."""

    def __init__(self, local_cpus: int) -> None:
        self.local_cpus = local_cpus
        self.resources = contextlib.ExitStack()
        self.connecting = threading.Lock()
        self.cpus_per_task = 0
        self.unfinished: set[Any] = set()
        # A wrong address should show before the long work. A local cluster waits until it is needed.
        if connection.named_address():
            self.connect()

    def connect(self) -> None:
        with self.connecting:
            if not self.cpus_per_task:
                self.resources.enter_context(connection.shared(self.local_cpus))
                self.cpus_per_task = min(MOST_CPUS_PER_TASK, min(cpus_of_nodes(), default=1))

    def size(self) -> tuple[int, int]:
        self.connect()
        nodes = cpus_of_nodes()
        return sum(cpus // self.cpus_per_task for cpus in nodes), len(nodes)

    def put(self, data: bytes) -> Any:
        self.connect()
        # Workers read an array where it lies in the store, and would each get a copy of bytes.
        return ray.put(np.frombuffer(data, np.uint8))

    def submit(self, name: str, parts: list[Any]) -> Any:
        cpus = self.cpus_per_task
        task = work.options(name=f"quantize.{name}", num_cpus=cpus).remote(cpus, *parts)
        self.unfinished.add(task)
        return task

    def wait(self, task: Any, seconds: float) -> bytes | None:
        try:
            answer: bytes | Error = ray.get(task, timeout=seconds)
        except ray.exceptions.GetTimeoutError:
            return None
        except ray.exceptions.RayTaskError as failure:
            message = f"a worker failed: {summary_of(failure.cause)}"
            raise Error(with_help(message, "every node needs this version of quantize, and room for a layer")) from None
        self.unfinished.discard(task)
        if isinstance(answer, Error):
            raise answer
        return answer

    def close(self) -> None:
        with self.resources:
            for task in self.unfinished:
                ray.cancel(task)


def cpus_of_nodes() -> list[int]:
    """Of those that take tasks."""
    counts = (int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"])
    return [count for count in counts if count]
