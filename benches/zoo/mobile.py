"""Two small networks that have no pretrained weights, and synthetic speech."""

import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from scipy.io import wavfile
from scipy.signal import resample_poly
from torch import nn
from transformers import audio_utils

RATE = 16_000
VOICES = ["en-us", "en-gb", "en-us+f3", "en-gb-scotland+m2"]


def layer(inputs: int, outputs: int, size: int = 3, groups: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, padding=size // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class UNet(nn.Module):
    """Three levels. The way up has a transposed convolution and a resize."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(nn.Sequential(layer(a, b), layer(b, b)) for a, b in [(3, 16), (16, 32), (32, 64)])
        self.grow = nn.ModuleList([nn.ConvTranspose2d(64, 32, 2, stride=2), nn.Upsample(scale_factor=2)])
        self.up = nn.ModuleList([layer(64, 32), layer(48, 16)])
        self.head = nn.Conv2d(16, 4, 1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        skips, x = [], self.down[0](image)
        for block in self.down[1:]:
            skips.append(x)
            x = block(nn.functional.max_pool2d(x, 2))
        for grow, block in zip(self.grow, self.up, strict=True):
            x = block(torch.cat([grow(x), skips.pop()], 1))
        return self.head(x)


def keyword_spotter() -> nn.Module:
    """A depthwise separable network as in Zhang et al. (2017), with 12 classes."""
    stem = [nn.Conv2d(1, 64, (10, 4), stride=2, padding=(4, 1)), nn.BatchNorm2d(64), nn.ReLU()]
    blocks = [nn.Sequential(layer(64, 64, groups=64), layer(64, 64, 1)) for _ in range(4)]
    # Without the last norm, random weights would give every word the same class.
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 12), nn.BatchNorm1d(12))


def with_fitted_norms(build: Callable[[], nn.Module], samples: list[tuple[np.ndarray, ...]]) -> nn.Module:
    """Seeded random weights, whose batch norms hold the statistics of `samples`."""
    torch.manual_seed(0)
    network = build().train()
    for module in network.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.momentum = None
    with torch.no_grad():
        network(torch.from_numpy(np.concatenate([sample[0] for sample in samples])))
    return network


def speak(text: str, number: int) -> np.ndarray:
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        subprocess.run(["espeak-ng", "-v", VOICES[number % len(VOICES)], "-w", file.name, text], check=True)
        rate, sound = wavfile.read(file.name)
    return np.asarray(resample_poly(sound / 32768, RATE, rate))


def spoken_sentences(text: Path, count: int) -> list[np.ndarray]:
    sentences = re.findall(r"[A-Z][A-Za-z, ]{110,220}(?= \.)", text.read_text("utf-8"))
    return [speak(sentence, number) for number, sentence in enumerate(sentences[:count])]


def spoken_words(text: Path, count: int) -> list[tuple[np.ndarray, ...]]:
    """One second of each, as 49 frames of 20 log-mel bands."""
    words = list(dict.fromkeys(re.findall(r"\b[a-z]{4,9}\b", text.read_text("utf-8"))))
    bands, window = audio_utils.mel_filter_bank(321, 20, 20, 4000, RATE), audio_utils.window_function(640)
    samples: list[tuple[np.ndarray, ...]] = []
    for number, word in enumerate(words[:count]):
        second = np.pad(speak(word, number), (0, RATE))[:RATE]
        frames = audio_utils.spectrogram(
            second, window, 640, 320, center=False, mel_filters=bands, mel_floor=1e-3, log_mel="log"
        )
        samples.append((np.ascontiguousarray(frames.T[None, None], np.float32),))
    return samples
