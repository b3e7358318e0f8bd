"""Take model objects to compiled functions, and compare the SQNR of their outputs with the report's.

Each `*_program` is what a user writes: with `import quantize`, at most six lines from the data to the function.
DATA holds imagenet/, with images named CLASS_*.jpg, and sst2/calib.tsv and eval.tsv. Needs the package with the extras
flax, transformers, tensorflow and iree, and timm. The Flax and Keras models have random weights.
"""

import argparse
import csv
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import quantize
from harness import print_header, print_row

SAMPLES = 100
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TOKENS = {"padding": "max_length", "max_length": 64, "truncation": True, "return_tensors": "pt"}

#: The float model, the result, and its function on XLA.
Outcome = tuple[Any, quantize.Result, Any]


def resnet_program(calib: Any, test: Any) -> Outcome:
    import timm
    from torch.utils.data import DataLoader

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    result = quantize.quantize(model, DataLoader(calib, batch_size=32), eval=DataLoader(test, batch_size=32))
    return model, result, result.compile("xla")


def flax_program(calib: np.ndarray, test: np.ndarray) -> Outcome:
    model = flax_cnn()
    result = quantize.quantize(model, calib, eval=test)
    return model, result, result.compile("xla")


def keras_program(calib: np.ndarray, test: np.ndarray) -> Outcome:
    import tensorflow as tf

    model = keras_cnn()
    result = quantize.quantize(model, tf.data.Dataset.from_tensor_slices(calib).batch(32), eval=test)
    return model, result, result.compile("xla")


def distilbert_program(calib: list[str], test: list[str]) -> Outcome:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model = AutoModelForSequenceClassification.from_pretrained(DISTILBERT)
    tokenizer = AutoTokenizer.from_pretrained(DISTILBERT)
    result = quantize.quantize(model, tokenizer(calib, **TOKENS), eval=tokenizer(test, **TOKENS))
    return model, result, result.compile("xla")


def flax_cnn() -> Any:
    from flax import nnx

    rngs = nnx.Rngs(0)
    layers = []
    for inputs, outputs in ((3, 32), (32, 64), (64, 128)):
        layers += [nnx.Conv(inputs, outputs, (3, 3), 2, rngs=rngs), nnx.BatchNorm(outputs, rngs=rngs), nnx.relu]
    model = nnx.Sequential(*layers, lambda x: x.mean((1, 2)), nnx.Linear(128, 100, rngs=rngs))
    model.eval()
    return model


def keras_cnn() -> Any:
    import keras

    keras.utils.set_random_seed(0)
    x = image = keras.Input((56, 56, 3))
    for channels in (32, 64, 128):
        x = keras.layers.ReLU()(keras.layers.BatchNormalization()(keras.layers.Conv2D(channels, 3, 2)(x)))
        x = x + keras.layers.SeparableConv2D(channels, 3, padding="same")(x)
    return keras.Model(image, keras.layers.Dense(100)(keras.layers.GlobalAveragePooling2D()(x)))


def photos(data: Path, start: int) -> list[tuple[np.ndarray, int]]:
    """Channels first, and their classes."""
    from PIL import Image

    rows = []
    for path in sorted((data / "imagenet").glob("*.jpg"))[start::5][:SAMPLES]:
        pixels = (np.asarray(Image.open(path).convert("RGB")) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        rows.append((pixels.astype(np.float32).transpose(2, 0, 1), int(path.name.split("_")[0])))
    return rows


def small_photos(data: Path, start: int) -> np.ndarray:
    """Channels last."""
    return np.stack([pixels.transpose(1, 2, 0)[::4, ::4] for pixels, _ in photos(data, start)])


def sentences(data: Path, split: int) -> list[str]:
    """A few sentences hold most of the error, so it takes all those of the second split to measure it."""
    with (data / "sst2" / ("calib.tsv", "eval.tsv")[split]).open() as file:
        texts = [row["sentence"] for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)]
    return texts if split else texts[:SAMPLES]


def resnet_scores(run: Any, rows: list[tuple[np.ndarray, int]]) -> Any:
    import torch

    with torch.no_grad():
        return run(torch.from_numpy(np.stack([pixels for pixels, _ in rows])))


def distilbert_scores(run: Any, texts: list[str]) -> Any:
    import torch
    from transformers import AutoTokenizer

    with torch.no_grad():
        return run(**AutoTokenizer.from_pretrained(DISTILBERT)(texts, **TOKENS)).logits


@dataclass
class Case:
    program: Callable[[Any, Any], Outcome]
    #: Gives the calibration set for 0, and the test set for 1.
    samples: Callable[[Path, int], Any]
    #: What the model or its compiled twin gives on a set.
    scores: Callable[[Any, Any], Any] = lambda run, samples: run(samples)


CASES = {
    "resnet18": Case(resnet_program, photos, resnet_scores),
    "flax": Case(flax_program, small_photos),
    "keras": Case(keras_program, small_photos),
    "distilbert": Case(distilbert_program, sentences, distilbert_scores),
}


def sqnr_db(exact: Any, found: Any) -> float:
    exact, found = (np.asarray(own).astype(np.float64) for own in (exact, found))
    return float(10 * np.log10(np.sum(exact**2) / np.sum((exact - found) ** 2)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", nargs="*", choices=CASES, default=list(CASES))
    parser.add_argument("--no-iree", action="store_true")
    args = parser.parse_args()
    print_header("Model", "Report, dB", "On XLA", *([] if args.no_iree else ["On IREE"]))
    for name in args.models:
        case = CASES[name]
        calib, test = (case.samples(args.data, split) for split in (0, 1))
        model, result, on_xla = case.program(calib, test)
        functions = [on_xla] if args.no_iree else [on_xla, result.compile("iree")]
        exact = case.scores(model, test)
        found = [sqnr_db(exact, case.scores(fast, test)) for fast in functions]
        print_row(name, *(f"{own:.2f}" for own in [result.report.sqnr_db, *found]))


if __name__ == "__main__":
    main()
