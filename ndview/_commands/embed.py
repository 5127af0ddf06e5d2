"""Embeds each line or record of a UTF-8 file, and saves one row for each."""

import argparse
import os
import re
import sys
import tempfile

import ndview as nd

from .._errors import ArgumentError
from .._files.saving import check_replaceable
from .options import MODEL_OPTIONS, add_model_arguments, given
from .texts import read_texts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, "a folder, or a name on Hugging Face")
    parser.add_argument(
        "file", metavar="FILE", help="one text on each line, or CSV, TSV or JSON Lines"
    )
    parser.add_argument("-o", "--output", metavar="OUT.npy", required=True, help="where to save")
    parser.add_argument("--field", metavar="NAME", help="the column or key that holds the text")
    parser.add_argument("--truncate", action="store_true", help="drop the end of a long text")
    parser.add_argument("--prompt-name", metavar="NAME", help="one of the model's prompts")
    parser.add_argument(
        "--normalize", action="store_const", const=True, help="scale each row to length 1"
    )


def run(options: argparse.Namespace) -> None:
    from ..models import Embedder

    texts = read_texts(options.file, options.field)
    _check_output(options.output, options.file)
    model = Embedder(options.model, **given(options, *MODEL_OPTIONS))
    encoding = given(options, "prompt_name", "normalize", "truncate")
    try:
        vectors = model.encode(texts.values(), progress=sys.stderr.isatty(), **encoding)
    except ValueError as error:
        raise ArgumentError(_in_terms_of_the_file(error, options.file, [*texts])) from None
    nd.save(options.output, vectors)
    summary = f"saved {len(vectors):,} rows of {model.dim} to {options.output}"
    if blank := sum(not text.strip() for text in texts.values()):
        summary += f", including {blank:,} for blank {'fields' if options.field else 'lines'}"
    print(summary, file=sys.stderr)


def _in_terms_of_the_file(error: Exception, path: str, lines: list[int]) -> str:
    """The library names a text by its index, and an option as Python spells it."""
    message = str(error).replace("truncate=True", "--truncate")
    return re.sub(r"^texts\[(\d+)\]", lambda x: f"{path}: line {lines[int(x[1])]:,}", message)


def _check_output(path: str, source: str) -> None:
    """Embedding can take hours, so a path that cannot be saved to is refused first."""
    if not path.lower().endswith(".npy"):
        raise ArgumentError(f"{path}: the output's name must end in .npy")
    if os.path.exists(path) and os.path.samefile(path, source):
        raise ArgumentError(f"{path}: this is the input; give the output another name")
    check_replaceable(path)
    folder = os.path.dirname(path) or "."
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OSError(error.errno, error.strerror, folder) from None
