"""Run an instrumented module on all of JAX's devices, one sample on each at a time.

    quantize model.mlir --emit instrumented -o instrumented.mlir
    python on_xla_devices.py instrumented.mlir calib.npy results.npz
    quantize merge results.npz -o model.stats

The samples are stacked on a first axis, and the model takes one at a time.
To try it on a CPU, set XLA_FLAGS=--xla_force_host_platform_device_count=4.
"""

import sys
from pathlib import Path

import jax
import jax.extend
import numpy as np


def main(module: str, samples: str, output: str) -> None:
    backend = jax.extend.backend.get_backend()
    devices = backend.local_devices()
    programs = []
    for device in devices:
        options = jax.extend.backend.get_compile_options(1, 1, device_assignment=np.array([[device.id]]))
        programs.append(backend.compile_and_load(Path(module).read_text(), [device], options))

    runs = []
    for number, sample in enumerate(np.load(samples)):
        shard = number % len(devices)
        # This returns at once, so the devices work side by side.
        runs.append(programs[shard].execute([jax.device_put(sample[None], devices[shard])]))
    np.savez_compressed(output, *(np.stack(results) for results in zip(*runs, strict=True)))
    print(f"{len(runs)} samples on {len(devices)} devices")


if __name__ == "__main__":
    main(*sys.argv[1:])
