"""The pool is a good neighbour."""

import subprocess
import threading

import numpy as np
import pytest

import ndview as nd

from ..support import ROOT, f32, in_threads, python_output, random_values, using


@pytest.mark.parametrize("imports", ["threadpoolctl, ndview", "ndview, threadpoolctl"])
def test_threadpoolctl(imports):
    code = f"""
        import {imports}
        with threadpoolctl.threadpool_limits(2):
            print(ndview.get_num_threads())
        pools = threadpoolctl.threadpool_info()
        print(*[x["num_threads"] for x in pools if x["user_api"] == "ndview"])
    """
    assert python_output(code, NDVIEW_NUM_THREADS="5").split() == ["2", "5"]


@pytest.fixture(scope="module")
def count_cores(tmp_path_factory):
    """cores.c, reading /proc and /sys under the current folder, on a machine of 64 cores."""
    program = tmp_path_factory.mktemp("cores") / "cores"
    sources = [ROOT / "native/cpu/runtime/cores.c", ROOT / "tests/native/cores.c"]
    flags = ["-D_GNU_SOURCE", '-DNDV_SYSTEM_ROOT="."', f"-I{ROOT / 'native'}"]
    subprocess.run(["cc", *flags, *sources, "-o", program], check=True)
    return lambda root: int(subprocess.check_output([program], cwd=root))


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/a/b", {"a/b/cpu.max": "250000 100000"}, 3),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "400000 100000"}, 4),
        ("0::/hidden/by/the/container", {"cpu.max": "200000 100000"}, 2),
        (
            "3:cpuset:/x\n2:cpu,cpuacct:/y",
            {"cpu/y/cpu.cfs_quota_us": "30", "cpu/y/cpu.cfs_period_us": "10"},
            3,
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ("nonsense", {"cpu.max": "1 1"}, 64),
    ],
)
def test_cgroup_quotas(count_cores, tmp_path, groups, files, expected):
    tree = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": x for name, x in files.items()}
    for name, text in tree.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert count_cores(tmp_path) == expected


def test_the_hardware_threads_of_a_core_count_as_one(count_cores, tmp_path):
    """48 of the 64 are in pairs, as on a CPU with two kinds of core."""
    for cpu in range(48):
        folder = tmp_path / f"sys/devices/system/cpu/cpu{cpu}/topology"
        folder.mkdir(parents=True)
        (folder / "thread_siblings_list").write_text(f"{cpu % 24},{cpu % 24 + 24}\n")
    assert count_cores(tmp_path) == 40


@pytest.fixture(scope="module")
def sharing(tmp_path_factory):
    program, library = tmp_path_factory.mktemp("sharing") / "sharing", ROOT / "ndview/libndview.so"
    sources = [ROOT / f"native/cpu/runtime/{name}.c" for name in ("pool", "team", "scratch")]
    sources += [ROOT / f"native/core/{name}.c" for name in ("memory", "status")]
    flags = ["-D_GNU_SOURCE", "-pthread", f"-I{ROOT / 'native'}", f"-Wl,-rpath,{library.parent}"]
    command = ["cc", *flags, ROOT / "tests/native/sharing.c", *sources, library, "-o", program]
    subprocess.run(command, check=True)
    return program


@pytest.mark.parametrize("threads", [2, 8, 64])
def test_callers_share_the_workers_evenly_and_inherit_them(sharing, threads):
    seen = subprocess.check_output([sharing, str(threads)], text=True).splitlines()
    assert seen == [f"{threads} and 0", f"{threads // 2} and {threads // 2}", f"0 and {threads}"]


@pytest.mark.parametrize(("threads", "callers"), [(64, 5), (7, 80)])
def test_many_callers_get_the_bits_of_one_thread(threads, callers):
    rng = np.random.default_rng(0)
    x = random_values(rng, (90, 256), f32)
    weight = nd.pack(random_values(rng, (256, 256), f32), "q8_0")

    def layer(x):
        y = nd.rms_norm(nd.gelu(nd.linear(x, weight)) + x)
        return nd.attention(y[None, -1:], y[None], y[None])[0] + nd.softmax(nd.matmul(y.T, y))

    compiled = nd.compile(layer)
    with using(threads=1):
        expected = layer(x).tobytes()

    def call():
        return all(each(x).tobytes() == expected for each in [layer, compiled] * 3)

    with using(threads=threads):
        assert in_threads(*[call] * callers) == [True] * callers


def test_resizing_while_in_use():
    x, done = random_values(np.random.default_rng(0), (150, 150), f32), threading.Event()
    expected = nd.matmul(x, x)

    def resize():
        while not done.wait(0.0005):
            nd.set_num_threads(nd.get_num_threads() % 7 + 1)

    def multiply():
        try:
            return all((nd.matmul(x, x) == expected).all() for _ in range(500))
        finally:
            done.set()

    with using():
        assert in_threads(resize, multiply, multiply) == [None, True, True]


def test_threads_that_cannot_start_are_done_without():
    code = """
        import os, resource
        import ndview as nd
        x, out = nd.ones((600, 600)), nd.zeros((600, 600))
        before = len(os.listdir("/proc/self/task"))
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + (40 << 20), -1))  # not 63 stacks
        nd.matmul(x, x, out=out)
        print(out.numpy().min(), len(os.listdir("/proc/self/task")) - before < 63)
    """
    assert python_output(code, NDVIEW_NUM_THREADS="64") == "600.0 True"


def test_the_pool_obeys_affinity_and_openmp():
    report = "import ndview as nd; print(nd.get_num_threads())"
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
    assert python_output(pin + report, NDVIEW_NUM_THREADS="") == "1"
    assert python_output(report, OMP_NUM_THREADS="1", NDVIEW_NUM_THREADS="") == "1"


def test_idle_workers_sleep():
    code = """
        import pathlib, time
        import ndview as nd
        nd.ones((512, 512)) @ nd.ones((512, 512))
        time.sleep(0.5)
        tasks = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/stat")]
        print(*[task.split()[2] for task in tasks if "(ndview)" in task])
    """
    assert python_output(code, NDVIEW_NUM_THREADS="3") == "S S"
