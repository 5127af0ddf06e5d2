"""The `ndview` command. A subcommand is a module with `add_arguments` and `run`."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence

import ndview as nd

from . import chat, config, embed, inspect, serve

_COMMANDS = {"chat": chat, "embed": embed, "serve": serve, "inspect": inspect, "config": config}
_KILLED_BY = 128  # a shell reports this plus the signal's number


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command line and returns its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a reply can hold what the locale cannot show
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return _KILLED_BY + signal.SIGINT
    except BrokenPipeError:  # as in `ndview inspect FILE | head`
        # Python flushes stdout again as it exits, and would report the same error then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _KILLED_BY + signal.SIGPIPE
    except (nd.Error, OSError) as error:
        print(f"ndview: {_one_line(error)}", file=sys.stderr)
        return 1


def _run(arguments: Sequence[str]) -> int:
    if not arguments:
        from . import demo

        return demo.run()
    options = _parse(arguments)
    options.run(options)
    return 0


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "ndview", description="With no arguments, checks and times a few operations beside NumPy."
    )
    parser.add_argument("--version", action="version", version=f"ndview {nd.__version__}")
    commands = parser.add_subparsers(title="commands", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    if arguments[0] in commands.choices:
        # Only a command's own parser can take an option between two positional arguments.
        return commands.choices[arguments[0]].parse_intermixed_args(arguments[1:])
    return parser.parse_args(arguments)


def _one_line(error: Exception) -> str:
    if isinstance(error, FileNotFoundError) and error.filename:
        return f"{error.filename}: no such file or folder; check the path"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return " ".join(str(error).splitlines())
