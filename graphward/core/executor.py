"""The threads that train and evaluate. Kernels release the GIL, so they run in parallel."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from queue import PriorityQueue
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits


def get_cpu_count() -> int:
    return os.process_cpu_count() or 1


def prepare_thread() -> None:
    """Apply the numeric settings that make results identical on every runtime's workers."""
    torch.set_num_threads(1)  # how a sum is divided among threads changes its last bits
    torch.set_flush_denormal(True)
    # Freeing one large block makes glibc keep later ones instead of returning them to the
    # system, so a step's activations are not faulted in afresh.
    np.empty(31 * 2**20, np.uint8)


class WorkerPool:
    """A thread pool in which background tasks start only while no foreground task is queued."""

    def __init__(self, thread_count: int) -> None:
        self.thread_count = thread_count
        self._pool = ThreadPoolExecutor(thread_count, "graphward", initializer=prepare_thread)
        self._queue: PriorityQueue[tuple[bool, int, Callable[[], Any], Future]] = PriorityQueue()
        self._task_counter = count()

    def submit[Result](
        self, task: Callable[[], Result], *, background: bool = False
    ) -> Future[Result]:
        future: Future[Result] = Future()
        self._queue.put((background, next(self._task_counter), task, future))
        self._pool.submit(self._run_next_task)
        return future

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        while not self._queue.empty():  # or a thread that waits on one would block forever
            self._queue.get()[-1].set_exception(CancelledError())

    def _run_next_task(self) -> None:
        *_, task, future = self._queue.get()
        try:
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)


@contextmanager
def start_worker_pool(thread_count: int) -> Iterator[WorkerPool]:
    """Yield a pool, with torch and BLAS limited to one thread until it closes."""
    torch_thread_count = torch.get_num_threads()
    workers = WorkerPool(thread_count)
    try:
        with threadpool_limits(1, user_api="blas"):
            yield workers
    finally:
        workers.close()
        torch.set_num_threads(torch_thread_count)
