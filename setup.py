"""Builds the library with the Makefile. Everything else is in pyproject.toml."""

import runpy
import shutil
import subprocess

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py


class BuildWithMake(build_py):
    def run(self) -> None:
        if not shutil.which("make"):
            raise SystemExit("ndview is built from source, which needs make and a C compiler")
        subprocess.run(["make"], check=True)
        runpy.run_path("ndview/_native/declare.py")["write_declarations"]()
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
