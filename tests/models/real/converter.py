"""Turns a transformers folder into a GGUF file with no tokenizer, by llama.cpp's own converter.

`LLAMA_CPP_SOURCE` names a checkout of llama.cpp. The converter runs in another process, since it
needs that checkout's version of the gguf package.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

SOURCE = os.environ.get("LLAMA_CPP_SOURCE")

_SCRIPT = """
import sys

import convert_hf_to_gguf
from conversion.base import TextModel
from conversion.qwen import Qwen3_5TextModel

if "--no-merging" in sys.argv:  # our own option, as ik_llama.cpp reads only separate tensors
    sys.argv.remove("--no-merging")
    Qwen3_5TextModel._SHARED_INPUT_MERGES = ()

def prepare(self, vocab_only, usual=TextModel.prepare_metadata):
    self.set_vocab = lambda: None
    usual(self, vocab_only)
    self.gguf_writer.add_tokenizer_model("none")
    self.gguf_writer.add_vocab_size(self.hparams["vocab_size"])

TextModel.prepare_metadata = prepare
convert_hf_to_gguf.main()
"""


def convert(folder: Path, target: Path, file_type: str, *options: str) -> Path:
    arguments = [folder.resolve(), "--outfile", target.resolve(), "--outtype", file_type, *options]
    command = [sys.executable, "-c", _SCRIPT, *arguments]
    # For Gemma it counts the tokens there.
    size, stand_in = (
        json.loads((folder / "config.json").read_text())["vocab_size"],
        folder / "tokenizer.json",
    )
    with stand_in.open("x") as file:
        json.dump({"model": {"vocab": {str(x): x for x in range(size)}}, "added_tokens": []}, file)
    done = subprocess.run(command, cwd=SOURCE, capture_output=True, text=True)
    stand_in.unlink()
    if done.returncode:
        raise OSError(f"the converter failed: {done.stderr[-2000:]}")
    return target
