"""Builds the library with the Makefile. Everything else is in pyproject.toml."""

import os
import runpy
import shutil
import subprocess

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py


class BuildWithMake(build_py):
    def run(self) -> None:
        if not shutil.which("make"):
            raise SystemExit("ndview is built from source: install make, and gcc or clang")
        if subprocess.run(["make", f"-j{len(os.sched_getaffinity(0))}"]).returncode:
            raise SystemExit("ndview's library did not build; make's message above says why")
        runpy.run_path("ndview/_native/declare.py")["write_declarations"]()
        # Or a module that has been removed since the last build would still be installed.
        shutil.rmtree(os.path.join(self.build_lib, "ndview"), ignore_errors=True)
        super().run()


class AnyPythonWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


class PlatformDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True  # there is no extension module, but the library is specific to a platform


setup(
    distclass=PlatformDistribution,
    cmdclass={"build_py": BuildWithMake, "bdist_wheel": AnyPythonWheel},
)
