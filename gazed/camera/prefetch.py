"""An ordered parallel map with bounded look-ahead, for decoding images while the caller processes earlier ones."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_with_prefetch(function: Callable[[Item], Result], items: Iterable[Item], thread_count: int) -> Iterator[Result]:
    """Yield `function(item)` in order, and propagate exceptions as `map` does.

    `Executor.map` would submit all `items` at once and retain every result.
    """
    if thread_count == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(thread_count) as executor:
        pending_futures: deque[Future[Result]] = deque()
        for item in items:
            pending_futures.append(executor.submit(function, item))
            if len(pending_futures) > thread_count:
                yield pending_futures.popleft().result()
        yield from (future.result() for future in pending_futures)
