"""The progress display of a sweep."""

import sys
import time

from tqdm import tqdm

LOG_INTERVAL_SECONDS = 300


class ProgressDisplay:
    """A progress bar in a terminal or a notebook, and plain lines in a log.

    In a log, each line ends with the remaining time, and a line is written at least every `LOG_INTERVAL_SECONDS`.

    Args:
        total_cost: the amount of work, in the units of `update_cost`.
        verbose: if False, nothing is shown.
    """

    def __init__(self, total_cost: float, verbose: bool = True) -> None:
        self._total_cost = total_cost
        self._verbose = verbose
        self._initial_cost: float | None = None
        self._start_time = self._last_line_time = time.monotonic()
        self._remaining_time = ""
        is_interactive = sys.stdout.isatty() or "ipykernel" in sys.modules
        self._bar = tqdm(
            total=total_cost,
            bar_format="{percentage:3.0f}%|{bar}| {desc}",
            leave=False,
            file=sys.stdout,
            disable=not (verbose and is_interactive),
        )

    def update_cost(self, completed_cost: float) -> None:
        """Show that `completed_cost` is done. The first value is resumed work, which the time estimate excludes."""
        if self._initial_cost is None:
            self._initial_cost = completed_cost
        if completed_cost > self._initial_cost:
            seconds_per_cost = (time.monotonic() - self._start_time) / (completed_cost - self._initial_cost)
            seconds = seconds_per_cost * max(self._total_cost - completed_cost, 0)
            self._remaining_time = f"about {tqdm.format_interval(seconds)} left"
        self._bar.n = min(completed_cost, self._total_cost)
        self._bar.set_description_str(self._remaining_time)
        if self._bar.disable and time.monotonic() - self._last_line_time >= LOG_INTERVAL_SECONDS:
            self.write_line(f"{completed_cost / self._total_cost:.0%} done")

    def write_line(self, line: str) -> None:
        if not self._verbose:
            return
        if self._bar.disable and self._remaining_time:
            line = f"{line} ({self._remaining_time})"
        self._bar.write(line, file=sys.stdout)
        sys.stdout.flush()
        self._last_line_time = time.monotonic()

    def close(self) -> None:
        self._bar.close()
