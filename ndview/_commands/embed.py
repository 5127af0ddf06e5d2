"""Embeds each line of a UTF-8 file, and saves one row for each."""

import argparse
import os
import re
import sys
import tempfile

import ndview as nd

from .._errors import ArgumentError
from .._files.saving import check_replaceable
from .options import MODEL_OPTIONS, add_model_arguments, given

#: NUL is legal in UTF-8, but in a file it means UTF-16 or data that is not text.
_NOT_TEXT = re.compile(r"[\0\udc80-\udcff]")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, "a folder, or a name on Hugging Face")
    parser.add_argument("file", metavar="FILE", help="one text on each line")
    parser.add_argument("-o", "--output", metavar="OUT.npy", required=True, help="where to save")
    parser.add_argument("--prompt-name", metavar="NAME", help="one of the model's prompts")
    parser.add_argument(
        "--normalize", action="store_const", const=True, help="scale each row to length 1"
    )


def run(options: argparse.Namespace) -> None:
    from ..models import Embedder

    lines = _read_lines(options.file)
    _check_output(options.output, options.file)
    model = Embedder(options.model, **given(options, *MODEL_OPTIONS))
    encoding = given(options, "prompt_name", "normalize")
    vectors = model.encode(lines, progress=sys.stderr.isatty(), **encoding)
    nd.save(options.output, vectors)
    summary = f"saved {len(vectors):,} rows of {model.dim} to {options.output}"
    if blank := sum(not line.strip() for line in lines):
        summary += f", including {blank:,} for blank lines"
    print(summary, file=sys.stderr)


def _read_lines(path: str) -> list[str]:
    """Blank lines are kept, so that row i is always line i + 1."""
    # Bytes that are not UTF-8 become U+DC80 to U+DCFF here, so that an error can name their line.
    with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        lines = []
        for number, line in enumerate(file, start=1):
            if found := _NOT_TEXT.search(line):
                raise nd.FormatError(
                    f"{path}: line {number:,} is not UTF-8 text (it has the byte "
                    f"{ord(found[0]) & 0xFF:#04x}); save the file as UTF-8"
                )
            lines.append(line.removesuffix("\n"))
    return lines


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
