"""Times ndview beside llama.cpp, ik_llama.cpp, OpenVINO, ONNX Runtime, PyTorch and others."""

import argparse
import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ndview import Error, get_num_threads, info, set_num_threads

from . import chart, gguf_peers, limits, peers, report, scaling, sweep, table

# These hold OpenBLAS to older kernels, and it reads them only when it loads.
_HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument(
        "filters",
        nargs="*",
        help="run only rows whose name holds one of these; in a sweep, ops or draws (rope:17)",
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--sweep", action="store_true", help="race random shapes, layouts and dtypes")
    mode.add_argument("--scaling", action="store_true", help="time ndview at ten times the work")
    mode.add_argument("--chart", metavar="FILE", help="also draw the main or chosen rows, as SVG")
    parser.add_argument("--list", action="store_true", help="name the cases and stop")
    parser.add_argument("--threads", type=int, default=get_num_threads(), help="for all contenders")
    parser.add_argument("--rounds", type=int, default=7, help="turns that each contender takes")
    parser.add_argument("--draws", type=int, default=40, help="of each op, in a sweep")
    parser.add_argument("--seed", type=int, default=0, help="which set of draws")
    parser.add_argument("--json", metavar="FILE", help="also write every timing here")
    gguf_peers.add_options(parser)
    return parser


def _matching(names: Iterable[str], filters: list[str]) -> list[str]:
    found = [x for x in names if any(text.lower() in x.lower() for text in filters or [""])]
    if not found:
        raise ValueError(f"no row matches {' or '.join(filters)}; --list names them")
    return found


def _parse_arguments() -> argparse.Namespace:
    parser = _parser()
    options = parser.parse_intermixed_args()
    for name, least in (("rounds", 1), ("draws", 1), ("seed", 0)):
        if getattr(options, name) < least:
            parser.error(f"--{name} must be at least {least}")
    try:
        if options.sweep:
            options.cases = sweep.select(options.filters, options.seed, options.draws)
        else:
            names = scaling.CASES if options.scaling else table.ROWS
            options.cases = _matching(names, options.filters)
        set_num_threads(options.threads)
        for path in filter(None, [options.json, options.chart]):  # fail now, not after the run
            open(path, "a").close()
    except (Error, OSError, ValueError) as error:
        parser.error(str(error))
    return options


def _run(options: argparse.Namespace) -> dict[str, Any]:
    if options.scaling:
        return {"scaling": scaling.run(options.cases, options.threads, options.rounds)}
    best = limits.measure()
    machine = {"cpu": report.cpu_name(), "isa": info()["isa"], "threads": options.threads}
    machine |= {"peers": peers.versions(), **best._asdict()}
    peers.set_threads(options.threads)
    if options.sweep:
        print(report.preamble(machine))
        return {
            "machine": machine,
            "sweep": sweep.run(options.cases, options.threads, options.rounds),
        }
    print(report.heading(machine), flush=True)
    return {"machine": machine, "rows": table.run(options.cases, best, options.rounds)}


def main() -> None:
    if any([os.environ.pop(name, None) for name in _HANDICAPS]):  # noqa: C419 (pops every one)
        os.execv(sys.executable, sys.orig_argv)
    options = _parse_arguments()
    if options.list:
        print("\n".join(sweep.describe(options.cases) if options.sweep else options.cases))
        return

    results = _run(options)
    if options.json:
        Path(options.json).write_text(json.dumps(results, indent=2), "utf-8")
    if options.chart:
        rows = results["rows"] if options.filters else chart.headlines(results["rows"])
        chart.draw(rows, report.hardware(results["machine"]), options.chart)


if __name__ == "__main__":
    main()
