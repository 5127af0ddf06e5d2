"""The benchmark's table, which is also valid Markdown."""

import platform
from typing import Any


def cpu_name() -> str:
    with open("/proc/cpuinfo", encoding="utf-8") as file:
        names = [line.split(":")[1].strip() for line in file if line.startswith("model name")]
    return names[0] if names else platform.machine()


def duration(seconds: float) -> str:
    scale, unit = (
        (1e6, "us") if seconds < 0.9995e-3 else (1e3, "ms") if seconds < 0.9995 else (1, "s")
    )
    return f"{seconds * scale:#.3g}".rstrip(".") + f" {unit}"


def _line(*cells: str) -> str:
    widths = (40, 8, 20, 5, 10, 11)
    return "| " + " | ".join(map(str.ljust, cells, widths)) + " |"


def heading(machine: dict[str, Any]) -> str:
    peers = ", ".join(f"{name} {found or 'missing'}" for name, found in machine["peers"].items())
    return "\n".join([
        f"{machine['cpu']}, {machine['isa']}, {machine['threads']} threads; "
        f"FMA peak {machine['flops'] / 1e9:.0f} GFLOP/s, "
 f"reads {machine['bandwidth'] / 1e9:.0f} GB/s",
        f"Peers: {peers}",
        "Ratio is the fastest peer's time over ndview's, so above 1 is a win.",
        "",
        _line("Case", "ndview", "Fastest peer", "Ratio", "Target", "Of limit"),
        _line(*["---"] * 6),
    ])  # fmt: skip


def row(result: dict[str, Any]) -> str:
    seconds, peer, target = result["seconds"], result["fastest_peer"], result["target"]
    verdict = (
        "" if target is None else f"{target}" + ("" if result["ratio"] >= target else " short")
    )
    return _line(
        result["name"],
        duration(seconds["ndview"]),
        f"{duration(seconds[peer])} {peer}",
        f"{result['ratio']:.2f}",
        verdict,
        f"{result['share_of_limit']:.0%} {result['limit']}",
    )
