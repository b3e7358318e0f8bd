"""Write a zoo model's float .tflite file with litert-torch, and quantize that with ai-edge-quantizer.

Images go in as NHWC, as on a phone. Versions are in litert-requirements.txt.
"""

import argparse
import sys
from pathlib import Path

import litert_torch
import numpy as np
import torch
from ai_edge_litert.interpreter import Interpreter
from ai_edge_quantizer import quantizer, recipe

sys.path.insert(0, str(Path(__file__).parents[1] / "zoo"))
from export import MODELS, Sample, Task  # noqa: E402

SAMPLES = 64


def channels_last(sample: Sample) -> Sample:
    return tuple(np.ascontiguousarray(array.transpose(0, 2, 3, 1)) if array.ndim == 4 else array for array in sample)


def write_float(task: Task, path: Path) -> None:
    network = task.network.eval()
    if task.calib[0][0].ndim == 4:
        network = litert_torch.to_channel_last_io(network, args=[0]).eval()
    litert_torch.convert(network, tuple(map(torch.from_numpy, channels_last(task.calib[0])))).export(str(path))


def write_quantized(task: Task, float_file: Path, path: Path, is_dynamic: bool) -> None:
    job = quantizer.Quantizer(str(float_file), recipe.dynamic_wi8_afp32() if is_dynamic else recipe.static_wi8_ai8())
    ranges = None
    if job.need_calibration:
        interpreter = Interpreter(str(float_file))
        (signature,) = interpreter.get_signature_list()
        inputs = interpreter.get_signature_runner(signature).get_input_details()
        names = sorted(inputs, key=lambda name: inputs[name]["index"])
        feeds = [dict(zip(names, channels_last(sample), strict=True)) for sample in task.calib[:SAMPLES]]
        ranges = job.calibrate({signature: feeds}, num_threads=1)
    path.write_bytes(job.quantize(ranges, enable_progress_bar=False, enable_progress_report=False).quantized_model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("out", type=Path, help="gets float.tflite and peer.tflite")
    parser.add_argument("--data", type=Path, required=True, help="as for zoo/export.py")
    parser.add_argument("--dynamic", action="store_true", help="use the peer's recipe with run-time scales")
    args = parser.parse_args()
    task = MODELS[args.model](args.data)
    args.out.mkdir(parents=True, exist_ok=True)
    write_float(task, args.out / "float.tflite")
    write_quantized(task, args.out / "float.tflite", args.out / "peer.tflite", args.dynamic)


if __name__ == "__main__":
    main()
