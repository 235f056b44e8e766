"""Interleaved measurement of run times."""

import statistics
import time
from collections.abc import Callable, Mapping

type Step = Callable[[], object]
"""A function to time. It returns only after the device has finished its work."""


def _measure_round(step: Step, seconds: float) -> float:
    """Call `step` repeatedly for at least `seconds`, and return the mean time per call in milliseconds."""
    # A short first call is not counted: it fills the caches, while the previous step's thread pool stops spinning.
    start_time = time.perf_counter()
    step()
    if (elapsed := time.perf_counter() - start_time) > 2 * seconds:
        return 1e3 * elapsed
    call_count = 0
    start_time = time.perf_counter()
    while (elapsed := time.perf_counter() - start_time) < seconds:
        step()
        call_count += 1
    return 1e3 * elapsed / call_count


def measure_runtimes(
    steps: Mapping[str, Step], rounds: int = 7, round_seconds: float = 0.08, are_compiled: bool = False
) -> dict[str, float]:
    """Return each step's median run time in milliseconds. Unless `are_compiled`, each first gets an untimed call.

    The steps alternate within each round, so that a change in the machine's load affects all of them. A step that
    takes over a second, and over five times as long as the fastest, is timed in one round only.
    """
    for step in () if are_compiled else steps.values():
        step()
    runtimes: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(rounds):
        for name, step in steps.items():
            runtimes[name].append(_measure_round(step, round_seconds))
        fastest = min((min(values) for values in runtimes.values()), default=0.0)
        steps = {name: step for name, step in steps.items() if min(runtimes[name]) < max(1e3, 5 * fastest)}
    return {name: statistics.median(values) for name, values in runtimes.items()}
