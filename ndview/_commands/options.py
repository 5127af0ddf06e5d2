"""What the commands that open a model have in common."""

import argparse
from typing import Any

MODEL_OPTIONS = ("format", "device", "revision")
GENERATOR_OPTIONS = ("context", "draft")


def add_model_arguments(parser: argparse.ArgumentParser, model_help: str) -> None:
    parser.add_argument("model", metavar="MODEL", help=model_help)
    add_model_options(parser)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", help="quantise the weights on loading: q8_0 or q4_0")
    parser.add_argument("--device", help="cpu, which is the default, or cuda")
    parser.add_argument("--revision", help="a branch, tag or commit on Hugging Face")


def add_generator_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--context", type=int, metavar="N", help="the most tokens to attend to")
    parser.add_argument("--draft", metavar="MODEL", help="a small model that guesses, for speed")


def given(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Those of the options that the user gave. The others keep the library's defaults."""
    return {name: value for name in names if (value := getattr(options, name)) is not None}
