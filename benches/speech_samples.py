"""Writes samples of synthesized speech for Whisper.

    speech_samples.py TEXTS OUT [--model openai/whisper-tiny]

TEXTS holds calib.txt and eval.txt, whose sentences espeak-ng reads aloud. OUT gets calib.npy and eval.npy, with the
`input_features` of each. Needs espeak-ng, scipy and transformers.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import transformers
from scipy.io import wavfile
from scipy.signal import resample_poly

RATE = 16_000
UTTERANCES = {"calib": 24, "eval": 16}
VOICES = ["en-us", "en-gb", "en-us+f3", "en-gb-x-rp+f2"]


def sentences_in(path: Path) -> list[str]:
    """Those of plain words, and of a length that takes some ten seconds to say."""
    sentences = [sentence.strip().replace(" ,", ",") for sentence in re.split(r" \. |\n", path.read_text())]
    return [f"{sentence}." for sentence in sentences if re.fullmatch(r"[A-Z][A-Za-z, ]{110,220}", sentence)]


def speak(sentence: str, voice: str) -> np.ndarray:
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        subprocess.run(["espeak-ng", "-v", voice, "-s", "150", "-w", file.name, sentence], check=True)
        rate, sound = wavfile.read(file.name)
    return resample_poly(sound / 32768, RATE, rate)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("texts", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="openai/whisper-tiny")
    options = parser.parse_args()

    extractor = transformers.WhisperFeatureExtractor.from_pretrained(options.model)
    options.out.mkdir(parents=True, exist_ok=True)
    for split, count in UTTERANCES.items():
        sentences = sentences_in(options.texts / f"{split}.txt")[:count]
        sounds = [speak(sentence, VOICES[number % len(VOICES)]) for number, sentence in enumerate(sentences)]
        np.save(options.out / f"{split}.npy", extractor(sounds, sampling_rate=RATE, return_tensors="np").input_features)


if __name__ == "__main__":
    main()
