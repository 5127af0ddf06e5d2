"""Prints the flags that build a C program against this installation's library."""

import argparse
import os
import shlex

import ndview as nd


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cflags", action="store_true", help="the compiler's flags")
    parser.add_argument("--libs", action="store_true", help="the linker's flags")
    parser.epilog = "With neither option, it prints both."


def run(options: argparse.Namespace) -> None:
    folder = os.path.dirname(nd.library_path())
    flags = []
    if options.cflags or not options.libs:
        flags += [f"-I{nd.get_include()}"]
    if options.libs or not options.cflags:
        # The loader does not search Python's packages, so the program must remember the folder.
        flags += [f"-L{folder}", "-lndview", f"-Wl,-rpath,{folder}"]
    print(shlex.join(flags))
