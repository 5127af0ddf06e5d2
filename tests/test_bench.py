"""The benchmark works. No test here judges a time."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from .benchmarks import chart, draws, peers, sweep
from .benchmarks.contest import Contest
from .support import ROOT, using


@pytest.fixture
def only_numpy(monkeypatch):
    monkeypatch.setattr(peers, "find", lambda name: None)


def bench(*arguments):
    command = [sys.executable, "-m", "tests.benchmarks", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize("op", draws.OPS)
def test_draws_repeat_differ_and_give_right_answers(op, only_numpy):
    texts = [draws.draw(op, number).text for number in range(30)]
    assert texts == [draws.draw(op, number).text for number in range(30)]
    assert len(set(texts)) == 30
    for number in range(4):
        draws.draw(op, number).prepare().verify()


def test_the_sweep_takes_the_geometric_mean_and_names_its_losses(only_numpy, monkeypatch, capsys):
    # Draw 1 loses and is raced again; draw 2 is too quick to count.
    races = iter([(1e-3, 8.0), (1e-3, 0.5), (1e-3, 0.6), (1e-6, 100.0)])

    def score(*_):
        ours, ratio = next(races)
        seconds = {"ndview": ours, "numpy": ours * ratio}
        return {"seconds": seconds, "fastest_peer": "numpy", "ratio": ratio}

    monkeypatch.setattr(sweep, "score", score)
    monkeypatch.setattr(Contest, "verify", lambda self: None)
    with using(threads=1):
        (part,) = sweep.run(sweep.select(["rope"], 0, 3), 1, 1)
    assert (part["mean"], part["losses"], part["left_out"]) == (pytest.approx(2), 1, 1)
    assert [(x["name"], x["ratio"]) for x in part["draws"]] == [("rope:1", 0.6), ("rope:0", 8.0)]
    assert draws.draw("rope", 1).text in capsys.readouterr().out


def test_a_draw_is_replayed_by_its_name():
    listed = bench("--sweep", "--list", "--seed", 2, "--draws", 3, "softmax").stdout.splitlines()
    assert [line.split()[0] for line in listed] == ["softmax:6", "softmax:7", "softmax:8"]
    assert bench("--sweep", "--list", "softmax:7").stdout.splitlines() == [listed[1]]
    assert "'softmax:x' is not one of" in bench("--sweep", "softmax:x").stderr


def test_the_scaling_check_measures_ten_times_the_work(tmp_path):
    done = bench("--scaling", "--rounds", 1, "--json", tmp_path / "out.json", "matmul 256^3")
    assert done.returncode == 0, done.stderr
    (row,) = json.loads((tmp_path / "out.json").read_text())["scaling"]
    assert row["work"] == pytest.approx(10, rel=0.01)
    assert 0 < row["extra_bytes"] < 16 << 20


def test_rows_are_filtered_and_written_as_json(tmp_path):
    done = bench("--rounds", 1, "--json", tmp_path / "out.json", "4^3, local")
    assert "a @ b 4^3, LocalView" in done.stdout, done.stderr
    (row,) = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert {"ndview", "numpy"} <= row["seconds"].keys()
    assert "no row matches" in bench("nothing").stderr


def test_the_chart_shows_each_name_and_ratio(tmp_path):
    pytest.importorskip("matplotlib")
    rows = [
        {"name": "mask & <b>", "ratio": 4.0, "target": 2.0},
        {"name": "slow", "ratio": 0.45, "target": None},
    ]
    chart.draw(rows, "A & B", tmp_path / "chart.svg")
    texts = set(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())
    assert {"mask & <b>", "4.00", "slow", "0.45"} <= texts
