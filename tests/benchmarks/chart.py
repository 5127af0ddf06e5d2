"""Draws the table's ratios as a bar chart."""

from collections.abc import Sequence
from typing import Any

# The background is transparent, and these stand out from both white and near black.
_INK, _WIN, _LOSS = "#777b82", "#2a8f6a", "#d0673a"
_STYLE = {
    **dict.fromkeys(["text.color", "xtick.color", "ytick.color", "grid.color"], _INK),
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
    "font.size": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "ndview",  # so that the same figures give the same file
}

#: How the names of the main rows start: every model's, and one for each kind of kernel.
_HEADLINES = (
    "SmolLM2-1.7B", "SmolLM2-360M", "MiniLM", "ResNet", "matmul 2048^3", "linear 12x",
    "linear 256x", "attention (16", "attention, 1 query, 32", "softmax (4096, 4096), rows", "Rope",
    "fused", "einsum bqhd", "conv2d", "sort",
)  # fmt: skip


def headlines(results: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    return [row for start in _HEADLINES for row in results if row["name"].startswith(start)]


def draw(results: Sequence[dict[str, Any]], hardware: str, path: str) -> None:
    """A bar for each result, from a ratio of 1, on a log scale. A tick marks the target."""
    import matplotlib
    from matplotlib.figure import Figure

    names, ratios, targets = ([row[key] for row in results] for key in ("name", "ratio", "target"))
    with matplotlib.rc_context(_STYLE):
        figure = Figure((8, 0.9 + 0.19 * len(results)), layout="constrained")
        figure.suptitle(f"ndview's speed over the fastest peer's\n{hardware}; a tick is the target")
        axes = figure.subplots()
        colours = [_WIN if ratio >= 1 else _LOSS for ratio in ratios]
        axes.barh(names, [ratio - 1 for ratio in ratios], 0.65, left=1, color=colours)
        axes.plot([target or float("nan") for target in targets], names, "|", color=_INK, mew=2)
        axes.set_xscale("log", base=2)
        axes.set(xlim=(min(0.5, *ratios), 1.2 * max(2, *ratios)), ylim=(len(names) - 0.5, -0.5))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(axis="x", alpha=0.3)
        figures = axes.secondary_yaxis("right")
        figures.set_ticks(range(len(names)), [f"{ratio:.2f}" for ratio in ratios])
        figures.spines[:].set_visible(False)
        for each in (axes, figures):
            each.tick_params(length=0)
        figure.savefig(path, format="svg", transparent=True, metadata={"Date": None})
