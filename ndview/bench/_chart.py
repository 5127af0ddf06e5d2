"""Draws the table's ratios as an SVG bar chart."""

import math
from collections.abc import Sequence
from typing import Any
from xml.sax.saxutils import escape

# The background is transparent, and these stand out from both white and near black.
_INK, _WIN, _LOSS = "#777b82", "#2a8f6a", "#d0673a"
_WIDTH, _LABELS, _RIGHT, _TOP, _ROW = 760, 320, 44, 68, 17

#: How the names of the main rows start: every model's, and one for each kind of kernel.
_HEADLINES = (
    "SmolLM2 ", "wide Llama", "MiniLM", "ResNet", "matmul 2048^3", "linear 12x", "linear 256x",
    "attention (16", "attention, 1 query, 32", "softmax (4096, 4096), rows", "Rope", "fused",
    "einsum bqhd", "conv2d", "sort",
)  # fmt: skip


def headlines(results: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    return [row for start in _HEADLINES for row in results if row["name"].startswith(start)]


def _text(x: float, y: float, words: str, anchor: str = "start", style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}"{style}>{escape(words)}</text>'


def _box(x: float, y: float, width: float, height: float, fill: str, style: str = "") -> str:
    size = f'width="{width:.1f}" height="{height}"'
    return f'<rect x="{x:.1f}" y="{y}" {size} fill="{fill}"{style}/>'


def draw(results: Sequence[dict[str, Any]], hardware: str) -> str:
    """A bar for each result, from a ratio of 1, on a log scale. A tick marks the target."""
    ratios = [x for result in results for x in (result["ratio"], result["target"]) if x]
    low = math.floor(math.log2(min([0.5, *ratios])))
    high = math.ceil(math.log2(max([2, *ratios])))
    bottom = _TOP + _ROW * len(results)

    def place(ratio: float) -> float:
        return _LABELS + (math.log2(ratio) - low) / (high - low) * (_WIDTH - _LABELS - _RIGHT)

    title = "ndview's speed over the fastest peer's"
    parts = [
        f"<title>{escape(title)}</title>",
        _text(8, 18, title, style=' font-size="15" font-weight="bold"'),
        _text(8, 37, f"{hardware}. Right of 1 is a win; a tick marks the target."),
    ]
    for power in range(low, high + 1):
        x, faint = place(2.0**power), ' opacity="0.25"' * (power != 0)
        parts.append(_box(x - 0.5, _TOP - 4, 1, bottom - _TOP + 4, _INK, faint))
        parts.append(_text(x, _TOP - 9, f"{2.0**power:g}", "middle"))
    for y, result in zip(range(_TOP, bottom, _ROW), results, strict=True):
        ratio = result["ratio"]
        left, right = sorted([place(1), place(ratio)])
        parts.append(_text(_LABELS - 10, y + 12, result["name"], "end"))
        parts.append(_box(left, y + 3, right - left, _ROW - 6, _WIN if ratio >= 1 else _LOSS))
        parts.append(_text(_WIDTH - 6, y + 12, f"{ratio:.2f}", "end"))
        if result["target"]:
            parts.append(_box(place(result["target"]) - 1, y + 1, 2, _ROW - 2, _INK))

    frame = f'width="{_WIDTH}" height="{bottom + 6}" viewBox="0 0 {_WIDTH} {bottom + 6}"'
    font = f'font-family="Helvetica, Arial, sans-serif" font-size="12" fill="{_INK}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {frame} {font}>'
    return "\n".join([opening, *parts, "</svg>\n"])
