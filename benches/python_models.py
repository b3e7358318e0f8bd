"""Take real model objects to compiled functions, and compare the SQNR of their outputs with the report's.

DATA holds imagenet/, with images named CLASS_*.jpg, and sst2/calib.tsv and eval.tsv. Needs the package with the extras
flax, transformers and tensorflow, and timm. The Flax and Keras models have random weights.
"""

import argparse
import csv
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import quantize
from harness import print_header, print_row

SAMPLES = 100

#: A model, its two sets of samples, and what gives the scores of a model or its twin on a batch.
Case = tuple[Any, Any, Any, Callable[[Any, Any], Any]]


def photos(data: Path, start: int) -> list[tuple[np.ndarray, int]]:
    """Channels last, and their classes."""
    from PIL import Image

    rows = []
    for path in sorted((data / "imagenet").glob("*.jpg"))[start::5][:SAMPLES]:
        pixels = (np.asarray(Image.open(path).convert("RGB")) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        rows.append((pixels.astype(np.float32), int(path.name.split("_")[0])))
    return rows


def small_photos(data: Path, start: int) -> np.ndarray:
    return np.stack([pixels[::4, ::4] for pixels, _ in photos(data, start)])


def resnet(data: Path) -> Case:
    import timm
    from torch.utils.data import DataLoader

    sets = ([(pixels.transpose(2, 0, 1), label) for pixels, label in photos(data, start)] for start in (0, 1))
    calib, test = (DataLoader(rows, batch_size=32) for rows in sets)
    return timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), calib, test, lambda run, batch: run(batch[0])


def flax_cnn(data: Path) -> Case:
    from flax import nnx

    rngs = nnx.Rngs(0)
    layers = []
    for inputs, outputs in ((3, 32), (32, 64), (64, 128)):
        layers += [nnx.Conv(inputs, outputs, (3, 3), 2, rngs=rngs), nnx.BatchNorm(outputs, rngs=rngs), nnx.relu]
    model = nnx.Sequential(*layers, lambda x: x.mean((1, 2)), nnx.Linear(128, 100, rngs=rngs))
    model.eval()
    calib, test = (np.array_split(small_photos(data, start), 3) for start in (0, 1))
    return model, calib, test, lambda run, batch: run(batch)


def keras_cnn(data: Path) -> Case:
    import keras

    import tensorflow as tf

    keras.utils.set_random_seed(0)
    x = image = keras.Input((56, 56, 3))
    for channels in (32, 64, 128):
        x = keras.layers.ReLU()(keras.layers.BatchNormalization()(keras.layers.Conv2D(channels, 3, 2)(x)))
        x = x + keras.layers.SeparableConv2D(channels, 3, padding="same")(x)
    model = keras.Model(image, keras.layers.Dense(100)(keras.layers.GlobalAveragePooling2D()(x)))
    calib, test = (tf.data.Dataset.from_tensor_slices(small_photos(data, start)).batch(32) for start in (0, 1))
    return model, calib, test, lambda run, batch: run(batch)


def distilbert(data: Path) -> Case:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    tokenizer = AutoTokenizer.from_pretrained(name)

    def batches(split: str, most: int | None = None) -> list[Any]:
        with (data / f"sst2/{split}.tsv").open() as file:
            texts = [row["sentence"] for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)][:most]
        options = {"padding": "max_length", "max_length": 64, "truncation": True, "return_tensors": "pt"}
        return [tokenizer(texts[start : start + 32], **options) for start in range(0, len(texts), 32)]

    def scores(run: Any, batch: Any) -> Any:
        return run(input_ids=batch["input_ids"], attention_mask=batch["attention_mask"]).logits

    # A few sentences hold most of the error, so it takes all of them to measure it.
    model = AutoModelForSequenceClassification.from_pretrained(name)
    return model, batches("calib", SAMPLES), batches("eval"), scores


CASES = {"resnet18": resnet, "flax": flax_cnn, "keras": keras_cnn, "distilbert": distilbert}


def sqnr_db(case: Case, fast: Any) -> float:
    model, _, test, scores = case

    def all_scores(run: Any) -> np.ndarray:
        results = (scores(run, batch) for batch in test)
        return np.concatenate([own.detach() if hasattr(own, "detach") else own for own in results], dtype=np.float64)

    exact = all_scores(model)
    return float(10 * np.log10(np.sum(exact**2) / np.sum((exact - all_scores(fast)) ** 2)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", nargs="*", choices=CASES, default=list(CASES))
    parser.add_argument("--targets", nargs="*", default=["xla", "iree"])
    args = parser.parse_args()
    print_header("Model", "`quantize`, CPU s", "Report, dB", *(f"On `{target}`" for target in args.targets))
    for name in args.models:
        case, started = CASES[name](args.data), time.process_time()
        result = quantize.quantize(case[0], calib=case[1], eval=case[2])
        seconds = time.process_time() - started
        found = [sqnr_db(case, result.compile(target)) for target in args.targets]
        print_row(name, f"{seconds:.0f}", *(f"{own:.1f}" for own in [result.report.sqnr_db, *found]))


if __name__ == "__main__":
    main()
