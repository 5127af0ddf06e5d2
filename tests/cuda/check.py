"""`make gpu-check`: builds for this machine's card, tests, sanitizes and benchmarks.

It installs nothing and needs no network. It imports only the standard library, so that it can say
what else is missing.
"""

import argparse
import contextlib
import os
import pathlib
import shutil
import signal
import subprocess
import sys
import time
import zipfile

ROOT = pathlib.Path(__file__).resolve().parents[2]
UNPACKED = ROOT / "build/gpu-check"
PACKAGES = ["cffi", "pycparser", "numpy"]
PACKAGES += ["pytest", "hypothesis", "ml_dtypes", "mpmath", "cloudpickle"]
PYTHON = [sys.executable, "-P"]  # so that PYTHONPATH alone says which ndview it is
PYTEST = [*PYTHON, "-m", "pytest", "-p", "no:cacheprovider", "-p", "hypothesispytest"]
SANITIZED = ["-q", "--device", "cuda", "tests/cuda/test_kernels.py", "-k", "test_variant"]

# Each step must end by this many seconds after the start, so a slow one leaves time for the rest.
DEADLINES = {"build": 200, "tests": 300, "memcheck": 345, "racecheck": 390, "benchmark": 470}
START = time.monotonic()


def output_of(*command):
    """None if it fails or is not there."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout


def missing(packages):
    listing = (
        "import importlib.util as u, sys; print(*(x for x in sys.argv[1:] if not u.find_spec(x)))"
    )
    return output_of(*PYTHON, "-c", listing, *packages).split()


def unpack(folder):
    shutil.rmtree(UNPACKED, ignore_errors=True)
    wheels = sorted(folder.glob("*.whl")) if folder else []
    if folder and not wheels:
        sys.exit(f"gpu-check: there are no wheels in {folder}")
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(UNPACKED)


def require_packages():
    if absent := " ".join(missing(PACKAGES)):
        sys.exit(
            f"gpu-check: {sys.executable} lacks {absent}. On a machine with a network, run\n"
            f"  pip download --only-binary=:all: --python-version {sys.version_info[0]}."
            f"{sys.version_info[1]} --platform manylinux_2_28_{os.uname().machine} "
            f"--platform manylinux2014_{os.uname().machine} -d wheels {absent}\n"
            "Bring that folder here, and run: make gpu-check WHEELS=wheels"
        )


def architectures():
    cards = output_of("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    if not cards:
        sys.exit("gpu-check: nvidia-smi finds no GPU. Without one, run: make test-emulated")
    return " ".join(sorted(set(cards.replace(".", "").split())))


def step(name, *command):
    """Runs a command and all that it starts until its deadline, and says how it went."""
    print(f"\n== {name}", flush=True)
    start = time.monotonic()
    process = subprocess.Popen(command, cwd=ROOT, start_new_session=True)
    try:
        verdict = "FAILED" if process.wait(START + DEADLINES[name] - start) else "passed"
    except subprocess.TimeoutExpired:
        verdict = "FAILED by running out of time"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    return f"{name}: {verdict} in {time.monotonic() - start:.0f} s"


def sanitize(tool, pytest):
    home = pathlib.Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    sanitizer = shutil.which("compute-sanitizer") or shutil.which(home / "bin/compute-sanitizer")
    if not sanitizer:
        return f"{tool}: SKIPPED, as compute-sanitizer from the CUDA toolkit is not on the PATH"
    # Some calls fail by design, such as asking whether an event is done.
    options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
    return step(tool, sanitizer, *options, *pytest, *SANITIZED)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheels", type=pathlib.Path, help="a folder of packages to add")
    parser.add_argument("--rehearse", action="store_true", help="try this script on the emulator")
    parser.add_argument("tests", nargs="*", help="pytest's arguments")
    options = parser.parse_args()

    home = ROOT / "build/emulated" if options.rehearse else ROOT
    paths = [home, *filter(None, [os.environ.get("PYTHONPATH")]), UNPACKED]
    os.environ |= {"PYTHONPATH": os.pathsep.join(map(str, paths)), "PYTHONUNBUFFERED": "1"}
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # a plugin's warning would fail the tests
    os.environ.pop("MAKEFLAGS", None)  # our make cannot use the outer make's job server
    if options.rehearse:
        os.environ["NDVIEW_CUBLAS"] = str(home / "ndview/libndview.so")
    unpack(options.wheels)
    require_packages()

    goal = (
        ["CUDA=0", "emulated"] if options.rehearse else ["CUDA=1", f"CUDA_ARCHS={architectures()}"]
    )
    verdicts = [step("build", "make", f"-j{os.cpu_count()}", *goal)]
    if "FAILED" not in verdicts[0]:
        pytest = [*PYTEST, "-o", f"pythonpath={home}", "-p", "ndview"]
        workers = [] if missing(["xdist"]) else ["-p", "xdist", "-n", "4"]
        verdicts.append(step("tests", *pytest, *workers, *options.tests))
        verdicts += [sanitize(tool, pytest) for tool in ("memcheck", "racecheck")]
        bench = [*PYTHON, "-m", "ndview.bench._gpu", *["--tiny"] * options.rehearse]
        verdicts.append(step("benchmark", *bench))
    print("\n== summary", *verdicts, sep="\n")
    sys.exit(any("FAILED" in verdict for verdict in verdicts))


if __name__ == "__main__":
    main()
