"""The table: each listed case beside its peers and its target."""

from collections.abc import Sequence
from typing import Any

from ndview import Error

from . import (
    attention,
    calls,
    compiled,
    convolution,
    einsum,
    elementwise,
    embedding,
    everyday,
    families,
    generation,
    matmul,
    modernbert,
    reductions,
    report,
    softmax_rope,
    threads,
    weights,
)
from .contest import Row, Suite, score, score_suite
from .limits import Limits

_PARTS = (
    matmul,
    einsum,
    weights,
    softmax_rope,
    elementwise,
    everyday,
    reductions,
    attention,
    convolution,
    generation,
    families,
    embedding,
    modernbert,
    calls,
    compiled,
    threads,
)
ROWS: dict[str, Row] = {row.name: row for part in _PARTS for row in part.ROWS}


def _measure(row: Row, limits: Limits, rounds: int) -> dict[str, Any]:
    contest = row.prepare()
    contest.verify()
    result = score_suite(contest, rounds) if isinstance(contest, Suite) else score(contest, rounds)
    share, limit = limits.share(contest.flops, contest.bytes_moved, result["seconds"]["ndview"])
    return {
        "name": row.name,
        **result,
        "target": row.target,
        "share_of_limit": share,
        "limit": limit,
        "note": contest.note,
    }


def run(names: Sequence[str], limits: Limits, rounds: int) -> list[dict[str, Any]]:
    results = []
    for number, name in enumerate(names, 1):
        report.show_progress(f"[{number}/{len(names)}] {name}")
        try:
            results.append(_measure(ROWS[name], limits, rounds))
            line = report.row(results[-1])
        except Error as error:  # such as bfloat16 data without ml_dtypes
            line = f"| {name} | skipped: {error} |"
        report.show_progress("")
        print(line, flush=True)
    return results
