"""The data files, plots and tables of Figures 2 and 3."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from scnn import backend
from scnn.errors import ConfigError
from scnn.experiments import pool, storage, tables
from scnn.experiments.experiment import Report
from scnn.experiments.progress import ProgressDisplay
from scnn.experiments.zhang_mandic import simulation
from scnn.experiments.zhang_mandic.simulation import ERROR_TOLERANCE, INITIAL_WEIGHT, compute_saddle_error
from scnn.training import plots
from scnn.utils import files

type Curves = Mapping[str, np.ndarray]
"""The errors `(trials, steps + 1)` of each method, by its label."""

_CSV_STEP_INTERVAL = 10
_CONTROL_REFERENCES = ("0.02 - 0.01i", "complex BB (30)")
"""The paper's methods that are also drawn beside the controls."""


def _format_complex(z: complex) -> str:
    return f"{z.real:g} - {-z.imag:g}i" if z.imag else f"{z.real:g}"


def _plot_figure2(paths: Mapping[complex, np.ndarray]) -> Figure:
    figure, ((plane_axes, error_axes),) = plots.create_figure(1, 2, "Descent on |cos(cos(cos w)) - 0.1|²")
    re, im = np.meshgrid(np.linspace(-0.2, 1.9, 300), np.linspace(-1.25, 0.25, 300))
    levels = np.arange(0.02, 1.2, 0.05)
    plane_axes.contour(re, im, compute_saddle_error(re + 1j * im), levels, colors="0.75", linewidths=0.6)
    for eta, path in paths.items():
        plane_axes.plot(path.real, path.imag, ".-", markersize=3, linewidth=0.8)
        error_axes.semilogy(compute_saddle_error(path), label=f"η = {_format_complex(eta)}: {len(path) - 1} steps")
    plane_axes.plot(INITIAL_WEIGHT.real, INITIAL_WEIGHT.imag, "ko")
    plane_axes.set(xlabel="Re w", ylabel="Im w")
    error_axes.set(xlabel="step", ylabel="error")
    error_axes.legend(loc="center", bbox_to_anchor=(0.6, 0.4), fontsize="small")
    return figure


def create_figure2_report(paths: Mapping[complex, np.ndarray]) -> Report:
    """Report the path of the weight for each step size."""
    csv_rows = [
        [_format_complex(eta), step, f"{w.real:.6f}", f"{w.imag:.6f}", f"{compute_saddle_error(w):.4g}"]
        for eta, path in paths.items()
        for step, w in enumerate(path)
    ]
    rows = [
        [_format_complex(eta), len(path) - 1, _format_complex(np.round(path[-1], 3))] for eta, path in paths.items()
    ]
    caption = f"Figure 2: steps until the error is below {ERROR_TOLERANCE:g}."
    texts = {
        "figure2.csv": tables.format_csv([["eta", "step", "re", "im", "error"], *csv_rows]),
        "figures.md": tables.format_markdown([["η", "Steps", "End"], *rows], caption),
    }
    return Report(texts, {"figure2.png": _plot_figure2(paths)})


def _find_diverged_trials(errors: np.ndarray) -> np.ndarray:
    """Return the mask of the trials whose final error is not finite, or exceeds their initial error."""
    return np.asarray(~(errors[:, -1] <= errors[:, 0]))


def _summarize_trials(errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the median of all trials, with NaN counted as infinite, and the mean of those that did not diverge."""
    stable_errors = errors[~_find_diverged_trials(errors)]
    median = np.median(np.where(np.isnan(errors), np.inf, errors), axis=0)
    return median, stable_errors.mean(axis=0) if len(stable_errors) else np.full_like(median, np.nan)


def _plot_figure3(curves: Curves, trial_count: int) -> Figure:
    """Plot the median and the mean in two rows, and the paper's methods and the controls in two columns."""
    title = f"The 4-50-1 network on equation (36), {trial_count} trials"
    figure, panels = plots.create_figure(2, 2, title, sharex=True, sharey=True)
    for index, method in enumerate(simulation.METHODS):
        errors = curves[method.label]
        column = int(method.is_control)
        style = {"linestyle": "--" if method.is_control else "-", "color": f"C{index}", "linewidth": 1.2}
        for row, summary in enumerate(_summarize_trials(errors)):
            label = f"{method.label}: {_find_diverged_trials(errors).sum()} diverged" if row == 0 else None
            panels[row, column].semilogy(summary, label=label, **style)
            if method.label in _CONTROL_REFERENCES:
                panels[row, 1].semilogy(summary, **style)
    panels[0, 0].set(title="The paper's methods", ylabel="median error, all trials")
    panels[0, 1].set(title="Controls")
    panels[1, 0].set(ylabel="mean error, trials that did not diverge")
    for axes in panels.flat:
        axes.set(xlabel="step", ylim=(5e-3, 10))
        axes.label_outer()
    figure.legend(loc="outside lower center", ncols=3, fontsize="small", frameon=False)
    return figure


def create_figure3_report(curves: Curves) -> Report:
    """Report the learning curves of all `simulation.METHODS`."""
    first_errors = next(iter(curves.values()))
    trial_count, step_count = len(first_errors), first_errors.shape[1] - 1
    early_step = min(300, step_count // 2)
    curve_rows: list[list[object]] = [["method", "step", "median", "mean"]]
    trial_rows: list[list[object]] = [["method", "trial", "start", f"step_{early_step}", "end", "diverged"]]
    summary_rows: list[list[object]] = [
        ["η", f"Median after {early_step}", f"Median after {step_count}", f"Mean after {step_count}", "Diverged"]
    ]
    for label, _, is_control in simulation.METHODS:
        errors = curves[label]
        (median, mean), has_diverged = _summarize_trials(errors), _find_diverged_trials(errors)
        for step in range(0, step_count + 1, _CSV_STEP_INTERVAL):
            curve_rows.append([label, step, f"{median[step]:.4g}", f"{mean[step]:.4g}"])
        for index, trial_errors in enumerate(errors[:, [0, early_step, -1]]):
            trial_rows.append([label, index, *(f"{error:.4g}" for error in trial_errors), int(has_diverged[index])])
        cells = [f"{error:.3g}" if np.isfinite(error) else "-" for error in (median[early_step], median[-1], mean[-1])]
        summary_rows.append([f"control: {label}" if is_control else label, *cells, has_diverged.sum()])
    caption = (
        f"Figure 3: squared error in {trial_count} trials, from a median of {np.median(first_errors[:, 0]):.3g}. "
        "Means leave out diverged trials."
    )
    texts = {
        "figure3.csv": tables.format_csv(curve_rows),
        "trials.csv": tables.format_csv(trial_rows),
        "figures.md": tables.format_markdown(summary_rows, caption),
    }
    return Report(texts, {"figure3.png": _plot_figure3(curves, trial_count)})


def run_simulations(
    directory: Path, trial_count: int, step_count: int, *, workers: int | None = None, scheduler: str | None = None
) -> Report:
    """Run the simulations of both figures, write their report to `directory`, and return it."""
    if not backend.SUPPORTS_STATEFUL_LOOPS:
        raise ConfigError("These simulations require the TensorFlow backend. Set KERAS_BACKEND=tensorflow.")
    with (
        files.lock_directory(directory / storage.WORK_DIRECTORY),
        pool.open_pool(scheduler, workers) as worker_pool,
        closing(ProgressDisplay(len(simulation.METHODS))) as progress,
    ):
        progress.update_cost(0)
        futures = {
            method.label: worker_pool.submit(simulation.compute_learning_curves, method, trial_count, step_count)
            for method in simulation.METHODS
        }
        figure2 = create_figure2_report(
            {eta: simulation.compute_saddle_path(eta) for eta in simulation.SADDLE_STEP_SIZES}
        )
        curves = {}
        for label, future in futures.items():
            curves[label] = pool.get_result(future)
            progress.update_cost(len(curves))
        figure3 = create_figure3_report(curves)
        summary = {"figures.md": f"{figure2.tables['figures.md']}\n{figure3.tables['figures.md']}"}
        report = Report(figure2.tables | figure3.tables | summary, figure2.figures | figure3.figures)
        report.write_files(directory)
    return report
