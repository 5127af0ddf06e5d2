"""Looks for cliffs: races random draws of each op, on one thread and on all."""

import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from ndview import Error

from . import draws, peers, report
from .contest import score

_QUICKEST = 20e-6  # below this, a call is mostly Python
_FLOOR, _MEAN_TARGET = 0.9, 1.2
_BRIEF_ROUNDS, _BRIEF_TURN = 3, 0.02
_WORST_LISTED = 3

Selection = dict[str, Sequence[int]]


def select(filters: Iterable[str], seed: int, count: int) -> Selection:
    """The numbers of the draws of each op. A filter is an op, or one draw such as matmul:17."""
    chosen: Selection = {}
    for text in filters or draws.OPS:
        op, colon, number = text.partition(":")
        if op not in draws.OPS or (colon and not number.isdecimal()):
            raise ValueError(f"{text!r} is not one of {', '.join(draws.OPS)}, or such as rope:17")
        numbers = [int(number)] if colon else range(seed * count, (seed + 1) * count)
        chosen[op] = [*chosen.get(op, []), *numbers]
    return chosen


def describe(selection: Selection) -> list[str]:
    return [f"{op}:{n} {draws.draw(op, n).text}" for op in selection for n in selection[op]]


def _race(op: str, number: int, rounds: int) -> dict[str, Any]:
    """The mean takes each draw's one brief race. A loss may be noise, so it is raced again."""
    draw = draws.draw(op, number)
    contest = draw.prepare()
    contest.verify()
    result = brief = score(contest, min(rounds, _BRIEF_ROUNDS), _BRIEF_TURN)
    if brief["ratio"] < _FLOOR:
        result = score(contest, rounds)
    return {"name": f"{op}:{number}", "text": draw.text, "first_ratio": brief["ratio"], **result}


def _sweep_op(op: str, numbers: Sequence[int], threads: int, rounds: int) -> dict[str, Any]:
    results, skipped = [], 0
    for number in numbers:
        report.show_progress(f"{op}:{number} on {threads} thread" + "s" * (threads > 1))
        try:
            results.append(_race(op, number, rounds))
        except Error:  # bfloat16 data without ml_dtypes
            if peers.find("ml_dtypes"):
                raise
            skipped += 1
    report.show_progress("")
    counted = [result for result in results if result["seconds"]["ndview"] > _QUICKEST]
    counted.sort(key=lambda result: result["ratio"])
    ratios = [result["first_ratio"] for result in counted]
    return {
        "op": op,
        "threads": threads,
        "mean": statistics.geometric_mean(ratios) if ratios else None,
        "losses": sum(result["ratio"] < _FLOOR for result in counted),
        "left_out": skipped + len(results) - len(counted),
        "draws": counted,
    }


def run(selection: Selection, threads: int, rounds: int) -> list[dict[str, Any]]:
    summary = report.Table(
        {"Op": 11, "Threads": 7, "Draws": 5, "Geometric mean": 14, f"Below {_FLOOR}": 9}
    )
    print(summary.heading(), flush=True)
    parts = []
    for count in sorted({1, threads}):
        peers.set_threads(count)
        for op, numbers in selection.items():
            parts.append(part := _sweep_op(op, numbers, count, rounds))
            mean = part["mean"]
            verdict = f"{mean:.2f}" + " short" * (mean <= _MEAN_TARGET) if mean else "too quick"
            print(summary.line(op, count, len(part["draws"]), verdict, part["losses"]), flush=True)

    worst = report.Table(
        {"Draw": 15, "Threads": 7, "Case": 64, "ndview": 8, "Fastest peer": 20, "Ratio": 5}
    )
    print(f"\nThe worst draws. To replay one, give its name after --sweep.\n\n{worst.heading()}")
    for part in parts:
        for result in part["draws"][: max(_WORST_LISTED, part["losses"])]:
            case = result["name"], part["threads"], result["text"]
            print(worst.line(*case, *report.race_cells(result)))
    return parts
