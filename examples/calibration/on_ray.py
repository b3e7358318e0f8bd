"""Fan `quantize calibrate --shard` out with Ray, and merge the shards.

    python on_ray.py model.mlir calib/ model.stats

This starts a cluster on this machine. On a real one, call `ray.init("auto")`; every worker needs
`quantize` on its PATH, and the model and the samples under the same paths.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
# Makes a local cluster use the loopback address alone.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"

import ray

SHARDS = 4


@ray.remote
def calibrate(model: Path, samples: Path, shard: int) -> bytes:
    command = ["quantize", "calibrate", str(model), "--calib", str(samples), "--shard", f"{shard}/{SHARDS}"]
    return subprocess.run([*command, "--threads", "1", "-q", "-o", "-"], check=True, stdout=subprocess.PIPE).stdout


def main(model: str, samples: str, output: str) -> None:
    ray.init("local", include_dashboard=False, object_store_memory=100 << 20, _node_ip_address="127.0.0.1")
    inputs = Path(model).resolve(), Path(samples).resolve()
    shards = ray.get([calibrate.remote(*inputs, shard) for shard in range(SHARDS)])
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{shard}.stats") for shard in range(SHARDS)]
        for path, statistics in zip(paths, shards, strict=True):
            path.write_bytes(statistics)
        subprocess.run(["quantize", "merge", *map(str, paths), "-o", output], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
