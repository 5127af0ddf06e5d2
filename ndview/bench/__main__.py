"""Times ndview beside NumPy, PyTorch, ONNX Runtime, SciPy and numexpr."""

import argparse
import json
import os
import sys
from typing import Any

from .._errors import Error
from .._info import info
from .._threads import get_num_threads, set_num_threads
from . import _elementwise, _limits, _matmul, _peers, _report, _softmax_rope, _threads
from ._contest import Row
from ._timing import race

ROWS = [*_matmul.ROWS, *_softmax_rope.ROWS, *_elementwise.ROWS, *_threads.ROWS]

# These hold OpenBLAS to older kernels, and it reads them only when it loads.
_HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m ndview.bench", description=__doc__)
    parser.add_argument("filters", nargs="*", help="run only rows whose name holds one of these")
    parser.add_argument("--list", action="store_true", help="name the rows and stop")
    parser.add_argument("--threads", type=int, default=get_num_threads(), help="for all contenders")
    parser.add_argument("--rounds", type=int, default=7, help="turns that each contender takes")
    parser.add_argument("--json", metavar="FILE", help="also write every timing here")
    options = parser.parse_args()

    options.rows = [
        row
        for row in ROWS
        if any(text.lower() in row.name.lower() for text in options.filters or [""])
    ]
    if not options.rows:
        parser.error(f"no row matches {' or '.join(options.filters)}; --list names them")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    try:
        set_num_threads(options.threads)
        if options.json:  # fail now, and not after the run
            open(options.json, "a").close()
    except (Error, OSError) as error:
        parser.error(str(error))
    return options


def _run(row: Row, limits: _limits.Limits, rounds: int) -> dict[str, Any]:
    contest = row.prepare()
    contest.verify()
    seconds = race({"ndview": contest.ours, **contest.peers}, rounds)
    fastest = min(contest.peers, key=seconds.__getitem__)
    share, limit = limits.share(contest.flops, contest.bytes_moved, seconds["ndview"])
    return {
        "name": row.name,
        "seconds": seconds,
        "fastest_peer": fastest,
        "ratio": seconds[fastest] / seconds["ndview"],
        "target": row.target,
        "share_of_limit": share,
        "limit": limit,
    }


def _show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)
    elif text and not sys.stdout.isatty():
        print(text, file=sys.stderr, flush=True)


def main() -> None:
    if any([os.environ.pop(name, None) for name in _HANDICAPS]):  # noqa: C419 (pops every one)
        os.execv(sys.executable, sys.orig_argv)
    options = _parse_arguments()
    if options.list:
        print("\n".join(row.name for row in options.rows))
        return

    limits = _limits.measure()
    machine = {"cpu": _report.cpu_name(), "isa": info()["isa"], "threads": options.threads}
    machine |= {"peers": _peers.versions(), **limits._asdict()}
    _peers.set_threads(options.threads)
    print(_report.heading(machine), flush=True)

    results = []
    for number, row in enumerate(options.rows, 1):
        _show_progress(f"[{number}/{len(options.rows)}] {row.name}")
        try:
            results.append(_run(row, limits, options.rounds))
            line = _report.row(results[-1])
        except Error as error:  # such as bfloat16 data without ml_dtypes
            line = f"| {row.name} | skipped: {error} |"
        _show_progress("")
        print(line, flush=True)

    if options.json:
        with open(options.json, "w", encoding="utf-8") as file:
            json.dump({"machine": machine, "rows": results}, file, indent=2)


if __name__ == "__main__":
    main()
