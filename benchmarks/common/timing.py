"""CPU time measurement within the benchmark's own process."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


def measure_cpu_ms(function: Callable[..., Result], *arguments: object) -> tuple[Result, float]:
    """Return the result of `function(*arguments)` and its CPU time, summed over all threads."""
    start_s = time.process_time()
    result = function(*arguments)
    return result, 1000 * (time.process_time() - start_s)


def pin_to_one_core() -> None:
    """Restrict this process, and the child processes that it starts later, to the last available core."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
