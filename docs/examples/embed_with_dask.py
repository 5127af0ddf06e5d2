"""Embeds each line of a large file on a Dask cluster.

    python embed_with_dask.py sentence-transformers/all-MiniLM-L6-v2 texts.txt vectors/

The numbered files, joined in order, have a row for each line.
"""

import sys
from pathlib import Path

import dask.bag
import numpy as np
from distributed import Client

from ndview.models import Embedder


def embed(model: Embedder, lines: list[str], path: Path) -> None:
    np.save(path, model.encode([line.rstrip("\r\n") for line in lines]))


if __name__ == "__main__":
    model, folder = Embedder(sys.argv[1]), Path(sys.argv[3]).absolute()
    folder.mkdir()
    blocks = dask.bag.read_text(sys.argv[2], encoding="utf-8-sig", blocksize="4MB").to_delayed()
    tasks = [dask.delayed(embed)(model, x, folder / f"{n:06}.npy") for n, x in enumerate(blocks)]
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None):  # or your scheduler's
        dask.compute(tasks)
