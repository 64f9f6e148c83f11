"""Two ranks against two independent processes, and against one: python -m benchmarks.ranks

It runs DistilBERT on the sentences in ../shared/data.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import repscope as rs
from benchmarks.capture import BERT, DATA
from benchmarks.harness import arguments

TUNED = f"{BERT}-finetuned-sst-2-english"
SENTENCES = DATA / "sentences/sentences.csv"


def seconds_for(*commands):
    """Run commands side by side, each with one thread, from start-up to exit."""
    start, environment = time.perf_counter(), os.environ | {"OMP_NUM_THREADS": "1"}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "env": environment}
    for process in [subprocess.Popen([sys.executable, *c], **quiet) for c in commands]:
        if process.wait():
            raise SystemExit(f"Failed: {process.args}")
    return time.perf_counter() - start


def command(ranks, *words):
    torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"]
    return [*torchrun * (ranks > 1), "-m", "repscope", *map(str, words)]


def rate(folder, device):
    """The independent processes get alternate sentences, which is an even split."""
    table = pd.read_csv(SENTENCES)
    for half in (0, 1):
        table[half::2].to_csv(folder / f"{half}.csv", index=False)
    for turn in range(3):
        capture = ["capture", BERT, "--device", device]
        halves = [[*capture, folder / f"{h}.csv", "-o", folder / f"{turn}-{h}"] for h in (0, 1)]
        apart = seconds_for(*(command(1, *words) for words in halves))
        together = seconds_for(command(2, *capture, SENTENCES, "-o", folder / f"{turn}"))
        print(f"apart {apart:.1f} s, as ranks {together:.1f} s: {apart / together:.0%} of the rate")


def agreement(folder, device):
    """Token rows of 101 sentences, and of two, which leaves one of three ranks with none."""
    for count in (101, 2):
        pd.read_csv(SENTENCES)[:: 3000 // count][:count].to_csv(
            data := folder / "few.csv", index=False
        )
        found = {}
        for ranks in (1, 2, 3):
            stores = [folder / f"{count}-{ranks}-{side}" for side in "ab"]
            for model, store in zip((BERT, TUNED), stores, strict=True):
                words = "capture", model, data, "--pool", "none", "-o", store, "--device", device
                seconds_for(command(ranks, *words))
            seconds_for(
                command(ranks, "compare", *stores, "-o", folder / "cka.csv", "--device", device)
            )
            acts = rs.load(stores[0])
            rows = np.stack([acts[name] for name in acts])
            found[ranks] = rows, pd.read_csv(folder / "cka.csv").value
        for ranks in (2, 3):
            (rows, cka), (expected, alone) = found[ranks], found[1]
            moved = np.linalg.norm(rows - expected, axis=2) / np.linalg.norm(expected, axis=2)
            print(
                f"{count} sentences, {ranks} ranks: rows within a relative {moved.max():.0e}, "
                f"CKA within {(cka - alone).abs().max():.0e}"
            )


CASES = {"rate": rate, "agreement": agreement}

if __name__ == "__main__":
    options = arguments(__doc__, CASES)
    for case in options.cases:
        with tempfile.TemporaryDirectory() as scratch:
            CASES[case](Path(scratch), options.device)
