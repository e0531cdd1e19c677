"""Draw the charts of a description with matplotlib, which the `plot` extra installs."""

import math
from collections.abc import Sequence
from io import BytesIO
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, StrMethodFormatter

from noiseridge.presentation.description import DotChart, LineChart, format_number


class ResultFigure(Figure):
    """A figure that pyplot does not manage, so a notebook shows it once and it is never leaked."""

    def encode_image(self, format_name: str) -> bytes:
        """Return the content of an image file in a format such as "png"."""
        buffer = BytesIO()
        self.savefig(buffer, format=format_name)
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.encode_image("png")


def draw_charts(charts: Sequence[DotChart | LineChart]) -> ResultFigure:
    """Return a figure with `charts` side by side."""
    figure = ResultFigure(figsize=(2 + 6 * len(charts), 5.5), layout="constrained")
    for axes, chart in zip(figure.subplots(1, len(charts), squeeze=False)[0], charts, strict=True):
        if isinstance(chart, DotChart):
            _draw_dots(axes, chart)
        else:
            _draw_lines(axes, chart)
        axes.set_title(chart.title)
        axes.spines[["top", "right"]].set_visible(False)
        # Passing the lines keeps a label that starts with an underscore.
        if labels := [_escape_text(series.label) for series in chart.series if series.label]:
            axes.legend(
                axes.lines[: len(labels)],
                labels,
                loc="upper center",
                bbox_to_anchor=(0.5, -0.12),
                ncols=2,
                frameon=False,
                fontsize="small",
            )
    return figure


def _draw_dots(axes: Axes, chart: DotChart) -> None:
    positions = np.arange(len(chart.names))
    offsets = np.linspace(-0.5, 0.5, len(chart.series) + 2)[1:-1]
    for series, offset, marker in zip(chart.series, offsets, cycle("osD^"), strict=False):
        axes.plot(series.values, positions + offset, marker, markersize=4)
        if series.bounds is not None:
            axes.update_datalim([(float(bound), 0) for bound in series.bounds.flat])
    # Least squares on collinear features can be thousands of times larger than the first fit.
    sizes = [float(abs(series.values).max()) for series in chart.series]
    if sizes and 0 < 10 * sizes[0] < max(sizes):
        axes.set_xscale("symlog", linthresh=10 ** math.ceil(math.log10(sizes[0])), linscale=4)
    axes.axvline(0, color="gray", linewidth=0.8)
    axes.autoscale_view()
    # An unbounded interval runs to the edge of the axes.
    left, right = axes.set_xlim(axes.get_xlim())
    for series, offset, line in zip(chart.series, offsets, axes.lines, strict=False):
        if series.bounds is not None:
            lower, upper = series.bounds.clip(left, right)
            axes.hlines(positions + offset, lower, upper, line.get_color())
    axes.set_yticks(positions, list(map(_escape_text, chart.names)), fontsize="small")
    axes.set(xlabel=chart.value_label, ylim=(len(positions) - 0.5, -0.5))
    axes.set_yticks(positions + 0.5, minor=True)
    axes.tick_params(axis="y", which="both", length=0)
    axes.grid(axis="y", which="minor", color="0.92")


def _draw_lines(axes: Axes, chart: LineChart) -> None:
    order = np.argsort(chart.x)
    x = chart.x[order]
    for series in chart.series:
        axes.plot(x, series.values[order], marker="." if len(x) <= 40 else "")
        if series.bounds is not None:
            axes.fill_between(
                x, series.bounds[0, order], series.bounds[1, order], alpha=0.2, linewidth=0
            )
    if chart.x_scale == "count":
        axes.locator_params("x", integer=True, min_n_ticks=1)
    elif x[0] > 0 and chart.x_scale == "logit":
        axes.set_xscale("logit")
        axes.locator_params("x", nbins=7)
        axes.xaxis.set(major_formatter=StrMethodFormatter("{x:.12g}"), minor_locator=NullLocator())
    elif x[0] > 0:
        axes.set_xscale("log")
    elif x[-1] > 0:  # A logarithmic scale cannot show level 0.
        axes.set_xscale("symlog", linthresh=x[x > 0][0])
    values: list[float] = list(filter(math.isfinite, chart.series[0].values.tolist()))
    if len(chart.series) == 1 and values and 0 < 100 * min(values) < max(values):
        axes.set_yscale("log")
    axes.set_xlabel(chart.x_label)
    if chart.selected_x is not None:
        axes.axvline(chart.selected_x, color="black", linestyle="--", linewidth=0.8)
        axes.set_xlabel(f"{chart.x_label} (selected: {format_number(chart.selected_x)})")


def _escape_text(text: str) -> str:
    """Return `text` so that matplotlib does not parse what is between dollar signs as math."""
    return text.replace("$", r"\$")
