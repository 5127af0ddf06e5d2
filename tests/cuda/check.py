"""Builds for this machine's card, tests, sanitizes and benchmarks, in under nine minutes.

It installs nothing and needs no network. It imports only the standard library, so that it can say
what else is missing. `make gpu-check` runs it, and so does `python3 tests/cuda/check.py`.

After the build, `kernels` takes each way through each kernel and gives the first verdict. `tests`
is the rest of `make test-emulated`, `memcheck` and `racecheck` run under compute-sanitizer, and
`benchmark` checks each result before it times it. Each step gets a share of the time that is left.
After an illegal access, the remaining tests run in a new process.
"""

import argparse
import contextlib
import os
import pathlib
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
import zipfile

ROOT = pathlib.Path(__file__).resolve().parents[2]
UNPACKED = ROOT / "build/gpu-check"
#: The module to look for, and the package that has it.
PACKAGES = {
    **{name: name for name in ["cffi", "pycparser", "numpy", "pytest"]},
    **{name: name for name in ["hypothesis", "ml_dtypes", "mpmath", "cloudpickle"]},
    "xdist": "pytest-xdist",
    "tokenizers": "tokenizers<1",
}
PYTHON = [sys.executable, "-P"]  # so that PYTHONPATH alone says which ndview it is
CORES = len(os.sched_getaffinity(0))

KERNEL_TESTS = ["tests/cuda/test_kernels.py", "tests/cuda/test_every_op.py"]
MODEL_TESTS = [f"tests/cuda/test_{x}.py" for x in ("graphs", "generator", "encoders", "families")]
ALL_TESTS = ["tests/cuda", "tests/ops", "tests/rope", "tests/expressions"]
#: These run only where a peer is installed, so nothing has rehearsed them.
PEER_TESTS = ["--ignore-glob=*transformers*", "--ignore-glob=*onnx*"]

#: How the steps after the build divide the time. What one does not use passes to the rest.
SHARES = {"kernels": 2, "tests": 5, "memcheck": 2, "racecheck": 2, "benchmark": 5}
FIRST_VERDICT = 1 / 3  # of the time; the kernels may run until then, whatever their share


class Run:
    """Runs steps against the clock. Each line is printed and logged as it comes."""

    def __init__(self, steps, seconds, log):
        self._start, self._seconds, self._log = time.monotonic(), seconds, log
        self._steps = steps
        self.verdicts, self.failures = {}, []

    def remaining(self):
        return [name for name in SHARES if name in self._steps and name not in self.verdicts]

    def say(self, text):
        for stream in (sys.stdout, self._log):
            stream.write(text), stream.flush()

    def conclude(self, name, verdict):
        self.verdicts[name] = f"{name}: {verdict}, at {self._elapsed():.0f} s"
        self.say(f"\n== {self.verdicts[name]}\n")

    def step(self, name, *command):
        """Runs a command, and all that it starts, until its time is up. Says if it passed."""
        limit = self._seconds - self._elapsed()
        if name in SHARES:
            limit *= SHARES[name] / sum(SHARES[x] for x in self.remaining())
        if name == "kernels":
            limit = max(limit, FIRST_VERDICT * self._seconds - self._elapsed())
        self.say(f"\n== {name}, for at most {limit:.0f} s\n")
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
        process = subprocess.Popen(command, cwd=ROOT, start_new_session=True, **output)
        relay = threading.Thread(target=self._relay, args=[process.stdout])
        relay.start()
        verdict = "FAILED by being interrupted"
        try:
            verdict = "FAILED" if process.wait(limit) else "passed"
        except subprocess.TimeoutExpired:
            verdict = "FAILED by running out of time"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            relay.join()
            self.conclude(name, verdict)
        return verdict == "passed"

    def _relay(self, lines):
        for line in lines:
            self.say(line)
            if line.startswith("FAILED "):
                self.failures.append(line.rstrip())

    def _elapsed(self):
        return time.monotonic() - self._start


def output_of(*command):
    """None if it fails or is not there."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout


def unpack(folder):
    """Makes the folder's wheels importable, and its copy of make runnable."""
    shutil.rmtree(UNPACKED, ignore_errors=True)
    UNPACKED.mkdir(parents=True)
    if folder and not folder.is_dir():
        sys.exit(f"gpu-check: {folder} is not a folder")
    for path in sorted(folder.iterdir()) if folder else []:
        if path.suffix == ".whl":
            with zipfile.ZipFile(path) as archive:
                archive.extractall(UNPACKED)
        elif path.name == "make":
            shutil.copyfile(path, UNPACKED / "make").chmod(0o755)


def require_tools():
    """Names all that is missing at once, since a second try may be costly."""
    if sys.version_info < (3, 11):  # noqa: UP036 (it may be the system's old python3)
        sys.exit("gpu-check: ndview needs Python 3.11 or later")
    listing = (
        "import importlib.util as u, sys; print(*(x for x in sys.argv[1:] if not u.find_spec(x)))"
    )
    absent = [PACKAGES[name] for name in output_of(*PYTHON, "-c", listing, *PACKAGES).split()]
    version = output_of(*PYTHON, "-c", "import tokenizers; print(tokenizers.__version__)")
    if version and not version.startswith("0."):  # 1.0 has another interface
        absent.append(PACKAGES["tokenizers"])
    remedies, machine = [], os.uname().machine
    if absent:
        remedies.append(
            f"pip download --only-binary=:all: --python-version {sys.version_info[0]}."
            f"{sys.version_info[1]} --platform manylinux_2_28_{machine} "
            f"--platform manylinux2014_{machine} -d wheels {shlex.join(absent)}"
        )
    if not shutil.which("make"):
        absent.append("make")
        remedies.append('install -D "$(command -v make)" wheels/make')
    if absent:
        sys.exit(
            f"gpu-check: this machine lacks {', '.join(absent)}. On an {machine} Linux machine "
            "with a network, run\n  " + "\n  ".join(remedies) + "\n"
            f"Bring that folder here, and run: {sys.executable} tests/cuda/check.py --wheels wheels"
        )


def architectures():
    cards = output_of("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    if not cards:
        sys.exit("gpu-check: nvidia-smi finds no GPU. Without one, run: make test-emulated")
    return " ".join(sorted(set(cards.replace(".", "").split())))


def set_environment(home):
    paths = [home, ROOT, *filter(None, [os.environ.get("PYTHONPATH")]), UNPACKED]
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, paths))
    os.environ["PATH"] += f"{os.pathsep}{UNPACKED}"
    os.environ["PYTHONUNBUFFERED"] = "1"
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # a plugin's warning would fail the tests
    for name in ("MAKEFLAGS", "MAKELEVEL"):  # our make cannot use an outer make's job server
        os.environ.pop(name, None)


def check(run, home, goal, options):
    if not run.step("build", "make", f"-j{CORES}", *goal):
        return
    pytest = [*PYTHON, "-m", "pytest", "-p", "no:cacheprovider", "-p", "hypothesispytest"]
    pytest += ["-o", f"pythonpath={home}", "--device", "cuda", "-q", "--tb=short"]
    pytest += ["-p", "ndview"]  # imports it from `home`, before pytest puts the checkout first
    pytest += ["--report-at-once", "--no-summary", *options.arguments]
    parallel = [*pytest, "-p", "xdist", "-n", str(min(CORES, 8))]

    done = []
    if "kernels" in options.steps:
        run.step("kernels", *parallel, *KERNEL_TESTS, *MODEL_TESTS)
        if "out of time" not in run.verdicts["kernels"]:  # or else they get the next step's time
            done = [f"--ignore={path}" for path in KERNEL_TESTS + MODEL_TESTS]
    if "tests" in options.steps:
        run.step("tests", *parallel, *ALL_TESTS, *done, *PEER_TESTS)

    toolkit = pathlib.Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    sanitizer = shutil.which("compute-sanitizer") or shutil.which(toolkit / "bin/compute-sanitizer")
    for tool in [x for x in ("memcheck", "racecheck") if x in options.steps]:
        if not sanitizer:
            run.conclude(tool, "SKIPPED, as the CUDA toolkit's compute-sanitizer was not found")
            continue
        # Some calls fail by design, such as asking whether an event is done.
        settings = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        too_large = "--deselect=tests/cuda/test_kernels.py::test_batches_past_65535"
        run.step(tool, sanitizer, *settings, *pytest, *KERNEL_TESTS, too_large)
    if "benchmark" in options.steps:
        run.step("benchmark", *PYTHON, "-m", "tests.benchmarks.gpu", *["--tiny"] * options.rehearse)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheels", type=pathlib.Path, help="a folder of packages to add, and make")
    parser.add_argument("--log", type=pathlib.Path, default=ROOT / "build/gpu-check.log")
    parser.add_argument("--seconds", type=float, default=525, help="the limit for all the steps")
    parser.add_argument(
        "--steps", nargs="+", choices=SHARES, default=SHARES, help="after the build"
    )
    parser.add_argument("--rehearse", action="store_true", help="try this script on the emulator")
    parser.add_argument("arguments", nargs="*", help="more for pytest, after --")
    options = parser.parse_args()

    home = ROOT / "build/emulated" if options.rehearse else ROOT
    set_environment(home)
    unpack(options.wheels)
    require_tools()
    if options.rehearse:
        os.environ["NDVIEW_CUBLAS"] = str(home / "ndview/libndview.so")
        goal = ["CUDA=0", "emulated"]
    else:
        goal = ["CUDA=1", f"CUDA_ARCHS={architectures()}"]

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with options.log.open("w", encoding="utf-8") as log:
        run = Run(options.steps, options.seconds, log)
        with contextlib.suppress(KeyboardInterrupt):
            check(run, home, goal, options)
        unreached = [f"{name}: NOT RUN" for name in run.remaining()]
        summary = [*dict.fromkeys(run.failures), *run.verdicts.values(), *unreached]
        run.say("\n".join(["\n== summary", *summary, ""]))
    sys.exit(any("FAILED" in line or "NOT RUN" in line for line in summary))


if __name__ == "__main__":
    main()
