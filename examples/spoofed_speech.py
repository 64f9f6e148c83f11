"""Two spoofed-speech detectors, one of which takes a shortcut, and how to tell them apart.

    python examples/spoofed_speech.py RECORDINGS [--groups speaker] [-o report.html]

docs/spoofed-speech.md walks through it.
"""

import argparse
from collections import OrderedDict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import linalg, signal
from torch import nn

import repscope as rs

RATE = 8000
FRAME, HOP = 256, 128
LAYERS = ["frames", "context", "embedding"]


class Waveform(nn.Module):
    """Passes a clip through, so that ``rs.capture`` does the finding, decoding and resampling."""

    def forward(self, wave):
        return wave[..., None]


def trim(wave):
    """Up to two seconds, in whole eighths, so that clips of equal length can share a batch."""
    eighth = RATE // 8
    length = eighth * min(max(round(len(wave) / eighth), 1), 16)
    return nn.functional.pad(wave, (0, length - len(wave)))


def read(folder):
    """The recordings, and a row of labels for each."""
    acts = rs.capture(
        Waveform(),
        folder,
        pool="none",
        sample_rate=RATE,
        feature_axis=-1,
        processor=trim,
    )
    starts = np.flatnonzero(acts.positions == 0)
    waves = np.split(acts[acts.layers[0]][:, 0].numpy(), starts[1:])
    labels = acts.labels.iloc[starts].assign(recording=[acts.ids[row] for row in starts])
    return waves, labels.reset_index(drop=True)


def resynthesise(wave, rng, order=12, pitch=125):
    """An LPC vocoder: each frame's envelope is kept, and its excitation is made anew."""
    excitation = 0.5 * rng.normal(size=len(wave))
    excitation[:: RATE // pitch] += (RATE / pitch) ** 0.5
    window, spoof = signal.get_window("hann", FRAME), np.zeros(len(wave))
    for start in range(0, len(wave) - FRAME + 1, HOP):
        span = slice(start, start + FRAME)
        frame = wave[span] * window
        lags = np.correlate(frame, frame, "full")[FRAME - 1 : FRAME + order]
        lags[0] = 1.0001 * lags[0] + 1e-12  # keeps the filter stable on silence
        poles = np.r_[1, -linalg.solve_toeplitz(lags[:-1], lags[1:])]
        made = signal.lfilter([1], poles, excitation[span]) * window
        spoof[span] += made * np.sqrt(lags[0] / (made @ made))
    return spoof


def transmit(wave, telephone, rng):
    """Either channel sets the level and adds faint noise. The telephone cuts the highs too."""
    if telephone:
        wave = signal.sosfilt(signal.butter(4, 2000, fs=RATE, output="sos"), wave)
    wave = wave / (wave.std() + 1e-9) + 0.01 * rng.normal(size=len(wave))
    return torch.tensor(wave, dtype=torch.float32)


def corpus(waves, labels, agreement, rng):
    """Each recording and its spoof. With ``agreement`` 1, only spoofs come by telephone."""
    rows = labels.loc[labels.index.repeat(2)].reset_index(drop=True)
    rows["spoof"] = np.tile([0, 1], len(waves))
    telephone = (rng.random(len(rows)) < agreement) == rows["spoof"]
    rows["channel"] = np.where(telephone, "telephone", "studio")
    clips = [clip for wave in waves for clip in (wave, resynthesise(wave, rng))]
    return [transmit(*pair, rng) for pair in zip(clips, telephone, strict=True)], rows


class Spectrogram(nn.Module):
    def forward(self, waves):
        window = torch.hann_window(FRAME, device=waves.device)
        power = torch.stft(waves, FRAME, HOP, window=window, return_complex=True).abs().square()
        return (power + 1e-3).log() / 4


class Mean(nn.Module):
    def forward(self, frames):
        return frames.mean(-1)


def train(clips, spoof, seed, steps=400):
    torch.manual_seed(seed)
    detector = nn.Sequential(
        OrderedDict(
            spectrogram=Spectrogram(),
            frames=nn.Sequential(nn.Conv1d(FRAME // 2 + 1, 32, 1), nn.ReLU()),
            context=nn.Sequential(nn.Conv1d(32, 32, 3, padding=1), nn.ReLU()),
            embedding=nn.Sequential(Mean(), nn.Linear(32, 32), nn.ReLU()),
            logits=nn.Linear(32, 2),
        )
    )
    # Each clip is looped to 32 frames from a random start, so that a batch needs no padding.
    spectra = [detector.spectrogram(clip[None])[0] for clip in clips]
    optimiser = torch.optim.Adam(detector.parameters(), lr=2e-3, weight_decay=1e-4)
    for batch in torch.randint(len(clips), (steps, 32)):
        frames = torch.arange(32) + torch.randint(1000, ())
        inputs = torch.stack([spectra[i][:, frames % spectra[i].shape[1]] for i in batch])
        optimiser.zero_grad()
        nn.functional.cross_entropy(detector[1:](inputs), torch.tensor(spoof)[batch]).backward()
        optimiser.step()
    return detector.eval()


def study(folder, groups="recording", seed=0):
    """For each detector: the probes of the channel, and its reliance on the channel."""
    rng = np.random.default_rng(seed)
    waves, labels = read(folder)
    if groups not in labels:
        raise rs.InputError(f"There is no label {groups!r}. Choose from {list(labels)}.")
    # A third of the groups train the detectors. Reliance needs four or more of the others.
    names = rng.permutation(labels[groups].unique())
    trains = labels[groups].isin(names[: max(1, len(names) // 3)]).to_numpy()

    def part(chosen, agreement):
        return corpus([waves[i] for i in np.flatnonzero(chosen)], labels[chosen], agreement, rng)

    clips, rows = part(~trains, agreement=0.5)
    results = {}
    for name, agreement in {"shortcut detector": 1.0, "sound detector": 0.5}.items():
        lessons, answers = part(trains, agreement)
        detector = train(lessons, answers["spoof"].to_numpy(), seed)
        acts = rs.capture(detector, clips, LAYERS, labels=rows)
        found = (
            rs.probe(acts, "channel", groups, seed=seed),
            rs.reliance(
                detector, clips, "channel", "spoof", LAYERS, labels=rows, groups=groups, seed=seed
            ),
        )
        results[name] = [replace(each, meta={**each.meta, "model": name}) for each in found]
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recordings", type=Path, help="a folder of speech, 100 clips or more")
    parser.add_argument("--groups", default="recording", help="a label such as speaker")
    parser.add_argument("-o", "--out", default="spoofed-speech.html")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    try:
        results = study(arguments.recordings, arguments.groups, arguments.seed)
        pages = [result for pair in results.values() for result in pair]
        rs.Report(pages, title="Which detector takes the shortcut?").save(arguments.out)
    except rs.InputError as error:
        parser.exit(2, f"Error: {error}\n")
    summary = {
        name: reliance.table[["accuracy", "swap_flipped", "verdict"]].assign(
            probe=probes.table["accuracy"]
        )
        for name, (probes, reliance) in results.items()
    }
    print(pd.concat(summary)[["probe", "accuracy", "swap_flipped", "verdict"]].round(3))
    print(f"Wrote {arguments.out}")


if __name__ == "__main__":
    main()
