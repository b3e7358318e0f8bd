"""A Ray cluster on this machine, in a process of its own.

That process stops the cluster once its stdin closes, and so whichever way the job's process ends. Left to
themselves, some of Ray's processes outlive a killed driver by a minute.
"""

import contextlib
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from unittest import mock

import ray

from .._errors import Error, summary_of

# Importing Ray has put its own copy on the path.
import psutil  # isort: skip

LOOPBACK = "127.0.0.1"
ANNOUNCEMENT = "address: "


@contextlib.contextmanager
def kept_to_this_machine() -> Iterator[None]:
    """Nodes and drivers that start meanwhile listen on loopback alone, and contact nothing else."""
    environment = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with (
        mock.patch.dict(os.environ, environment),
        # Ray has read the second variable on import. It would learn our address from the route to a public one.
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and usage statistics off, this process asks three clouds' metadata services.
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        yield


@contextlib.contextmanager
def running(cpus: int) -> Iterator[str]:
    """Gives the cluster's address."""
    command = [sys.executable, "-m", __name__, str(cpus)]
    # It finds the packages where this process has, and none in the current folder unless this one does.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "PYTHONSAFEPATH": "1"}
    with (
        tempfile.TemporaryFile("w+") as log,
        # In a session of its own, it does not get the terminal's Ctrl-C.
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=environment,
            text=True,
            start_new_session=True,
        ) as keeper,
    ):
        announcement = next((line for line in keeper.stdout or () if line.startswith(ANNOUNCEMENT)), None)
        if announcement is None:
            keeper.wait()
            log.seek(0)
            raise Error(f"cannot start a local Ray cluster: {log.read()[-600:].strip()}")
        yield announcement.removeprefix(ANNOUNCEMENT).strip()


def keep(cpus: int) -> None:
    logs = None
    try:
        with kept_to_this_machine():
            context = ray.init(
                "local",
                num_cpus=cpus,
                num_gpus=0,
                # With a count of TPUs, Ray does not ask the cloud's metadata service about them.
                resources={"TPU": 0},
                include_dashboard=False,
                logging_level=logging.ERROR,
                log_to_driver=False,
                _node_ip_address=LOOPBACK,
            )
        logs = context.address_info["session_dir"]
        print(ANNOUNCEMENT + context.address_info["gcs_address"], flush=True)
        sys.stdin.read()
    except Exception as cause:
        sys.exit(summary_of(cause))
    finally:
        started = psutil.Process().children(recursive=True)
        ray.shutdown()
        for process in started:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        if logs:
            shutil.rmtree(logs, ignore_errors=True)


if __name__ == "__main__":
    keep(int(sys.argv[1]))
