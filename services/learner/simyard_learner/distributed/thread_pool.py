"""A thread pool for processing the shards of a batch, with single-threaded torch in each thread.

A policy's operations are too small for intra-op parallelism, so whole passes run concurrently.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

import torch


class ThreadPool:
    """A pool of `thread_count` threads, one of which is the calling thread."""

    def __init__(self, thread_count: int = 1) -> None:
        self.thread_count = thread_count
        self._executor = ThreadPoolExecutor(
            max_workers=max(1, thread_count - 1),
            thread_name_prefix="learner-worker",
            initializer=torch.set_num_threads,
            initargs=(1,),
        )

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        """Apply `function` to `items` concurrently, and return the results in order.

        The calling thread processes the first item. All calls finish before an error is raised.
        """
        if len(items) == 1:
            return [function(items[0])]
        futures = [self._executor.submit(function, item) for item in items[1:]]
        try:
            return [function(items[0]), *(future.result() for future in futures)]
        finally:
            wait(futures)

    def close(self) -> None:
        """Shut down the worker threads."""
        self._executor.shutdown()
