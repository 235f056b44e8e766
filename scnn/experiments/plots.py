"""The plot of each seed's metric, which several reports share."""

from collections.abc import Mapping

from matplotlib.figure import Figure

from scnn.experiments.statistics import Contrast, Sample
from scnn.training.plots import ALGEBRA_COLORS, create_figure


def plot_seeds(networks: Mapping[str, tuple[str, Sample]], title: str, metric_label: str) -> Figure:
    """Return a figure with a row per network. `networks` maps a name to the algebra and the metric of each seed."""
    figure, ((axes,),) = create_figure(1, 1, title, height=max(2, 0.5 * len(networks)))
    for row, (algebra, values) in enumerate(networks.values()):
        mean = Contrast.from_terms([(1, values)])
        color = ALGEBRA_COLORS.get(algebra, "k")
        axes.plot(values, [row - 0.2] * len(values), ".", color=color, alpha=0.6)
        axes.errorbar(mean.estimate, row + 0.1, xerr=mean.high - mean.estimate, fmt="s", color=color, capsize=3)
    axes.set_yticks(range(len(networks)), list(networks))
    axes.set(xlabel=f"{metric_label}: each seed, and the mean with its 95% interval", ylim=(len(networks) - 0.4, -0.6))
    axes.grid(True, axis="x", alpha=0.3)
    figure.set_figwidth(8)
    return figure
