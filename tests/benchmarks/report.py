"""The benchmark's tables, which are also valid Markdown."""

import platform
import sys
from typing import Any, NamedTuple


def cpu_name() -> str:
    with open("/proc/cpuinfo", encoding="utf-8") as file:
        lines = file.readlines()
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.machine()


def duration(seconds: float) -> str:
    scale, unit = (
        (1e6, "us") if seconds < 0.9995e-3 else (1e3, "ms") if seconds < 0.9995 else (1, "s")
    )
    return f"{seconds * scale:#.3g}".rstrip(".") + f" {unit}"


def show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)
    elif text and not sys.stdout.isatty():
        print(text, file=sys.stderr, flush=True)


class Table(NamedTuple):
    widths: dict[str, int]  # by title

    def line(self, *cells: object) -> str:
        return "| " + " | ".join(map(str.ljust, map(str, cells), self.widths.values())) + " |"

    def heading(self) -> str:
        return self.line(*self.widths) + "\n" + self.line(*["---"] * len(self.widths))


_ROWS = Table(
    {"Case": 40, "ndview": 8, "Fastest peer": 20, "Ratio": 5, "Target": 10, "Of limit, or note": 17}
)


def hardware(machine: dict[str, Any]) -> str:
    return f"{machine['cpu']}, {machine['isa']}, {machine['threads']} threads"


def preamble(machine: dict[str, Any]) -> str:
    peers = ", ".join(f"{name} {found or 'missing'}" for name, found in machine["peers"].items())
    return (
        f"{hardware(machine)}; FMA peak {machine['flops'] / 1e9:.0f} GFLOP/s, "
        f"reads {machine['bandwidth'] / 1e9:.0f} GB/s\nPeers: {peers}\n"
        "Ratio is the fastest peer's time over ndview's, so above 1 is a win.\n"
    )


def heading(machine: dict[str, Any]) -> str:
    return f"{preamble(machine)}\n{_ROWS.heading()}"


def race_cells(result: dict[str, Any]) -> tuple[str, str, str]:
    """ndview's time, the fastest peer's, and their ratio."""
    seconds, peer = result["seconds"], result["fastest_peer"]
    return (
        duration(seconds["ndview"]),
        f"{duration(seconds[peer])} {peer}",
        f"{result['ratio']:.2f}",
    )


def row(result: dict[str, Any]) -> str:
    target = result["target"]
    verdict = "" if target is None else f"{target}" + " short" * (result["ratio"] < target)
    share = f"{result['share_of_limit']:.0%} {result['limit']}" * (result["share_of_limit"] > 0.1)
    return _ROWS.line(result["name"], *race_cells(result), verdict, share or result["note"])
