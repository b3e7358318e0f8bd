"""`cluster="ray"`, on nodes of this machine that listen on loopback alone."""

import contextlib
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import quantize
import ray
import torch
from conftest import DATA, DIGITS, normal
from quantize._host import local_cluster
from ray.cluster_utils import Cluster
from test_architectures import HEADS, build

# Importing Ray has put its own copy on the path.
import psutil  # isort: skip

pytestmark = pytest.mark.filterwarnings("error::quantize.QuantizeWarning")


def write_deep_model():
    """Its fits take long enough to be caught in the act."""
    weights = normal(8, 256, 256) / 16

    def deep(x):
        for weight in weights:
            x += jnp.tanh(x @ weight)
        return x

    np.save("rows.npy", normal(8, 256, 256, seed=1))
    quantize.convert(deep, "deep.mlirbc", example=normal(256, 256))


def fitting_worker(ancestor, is_running):
    """A process below `ancestor` that is making a fit. Ray shows the task in its title."""
    while is_running():
        for process in ancestor.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if "".join(process.cmdline()).startswith("ray::quantize.fit"):
                    return process
        time.sleep(0.002)
    pytest.fail("the job ended before a worker was seen to fit a layer")


def assert_same_bytes(command, *arguments, **options):
    name = "model.stats" if command is quantize.calibrate else "model.mlirbc"
    command(*arguments, output=f"alone.{name}", **options)
    command(*arguments, output=name, cluster="ray", **options)
    assert Path(name).read_bytes() == Path(f"alone.{name}").read_bytes()


class TestOnTwoNodes:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def two_nodes():
        node = {"num_cpus": 1, "resources": {"TPU": 0}, "node_ip_address": local_cluster.LOOPBACK}
        with local_cluster.kept_to_this_machine():
            cluster = Cluster()
            try:
                for _ in range(2):
                    cluster.add_node(include_dashboard=False, **node)
                ray.init(cluster.address, _node_ip_address=local_cluster.LOOPBACK, log_to_driver=False)
                yield
            finally:
                ray.shutdown()
                cluster.shutdown()

    @pytest.fixture
    def notes(self, caplog):
        caplog.set_level(logging.INFO, "quantize")
        return lambda: "\n".join(caplog.messages)

    def test_the_bytes_are_those_of_one_process(self, notes):
        assert_same_bytes(quantize.calibrate, DIGITS, DATA / "calib.npy")
        assert "Ray ran 4 calibration shards on a cluster of 2 nodes" in notes()
        assert_same_bytes(quantize.quantize, DIGITS, DATA / "calib.npy", memory="100KB")
        assert "layer fits on a cluster of 2 nodes" in notes()
        assert_same_bytes(quantize.quantize, DIGITS, DATA / "calib.npy", effort="high")
        assert "this machine fitted them in turn" in notes()
        assert ray.is_initialized()

    def test_so_are_those_of_a_language_model_with_experts(self, notes):
        sizes = {"hidden_size": 64, "intermediate_size": 64, "head_dim": 16, "num_hidden_layers": 1}
        module = quantize.convert(build("mixtral", HEADS | sizes), cache_length=32, prompt_length=8)
        text = torch.randint(3, 64, (16, 32), generator=torch.Generator().manual_seed(2))
        assert_same_bytes(quantize.quantize, module, text, preset="w8a8", activations="static")
        assert "calibration shards and" in notes()

    def test_a_killed_worker_changes_nothing(self):
        write_deep_model()
        with ThreadPoolExecutor(1) as pool:
            job = pool.submit(assert_same_bytes, quantize.quantize, "deep.mlirbc", "rows.npy", preset="w4")
            fitting_worker(psutil.Process(), lambda: not job.done()).kill()
            job.result()

    def test_a_bad_sample_is_named_as_in_one_process(self):
        rows = np.load(DATA / "calib.npy")
        rows[[70, 100]] = np.nan
        np.save("rows.npy", rows)
        messages = []
        for cluster in (None, "ray"):
            with pytest.raises(quantize.Error, match="NaN") as raised:
                quantize.calibrate(DIGITS, "rows.npy", cluster=cluster)
            messages.append(str(raised.value))
        assert messages[0] == messages[1]


def test_a_job_without_tasks_starts_no_cluster(monkeypatch):
    monkeypatch.setattr(local_cluster, "running", lambda _: pytest.fail("a cluster was started"))
    with pytest.warns(quantize.QuantizeWarning, match="`cluster` has no effect"):
        quantize.quantize(DIGITS, preset="w4", cluster="ray")


def test_an_address_where_nothing_listens_is_refused_at_once(monkeypatch):
    with socket.socket() as silent:
        silent.bind((local_cluster.LOOPBACK, 0))
        monkeypatch.setenv("RAY_ADDRESS", "{}:{}".format(*silent.getsockname()))
        with pytest.raises(quantize.Error, match="cannot connect to the Ray cluster"):
            quantize.quantize(DIGITS, preset="w4", cluster="ray")


def test_a_result_is_saved_after_its_cluster_has_gone(monkeypatch):
    with pytest.warns(quantize.QuantizeWarning, match="cluster"):
        result = quantize.quantize(DIGITS, preset="w8", cluster="ray")
    with socket.socket() as silent:
        silent.bind((local_cluster.LOOPBACK, 0))
        monkeypatch.setenv("RAY_ADDRESS", "{}:{}".format(*silent.getsockname()))
        result.save("kept.mlir")
    assert "!quant.uniform" in Path("kept.mlir").read_text()


def test_a_local_cluster_keeps_to_loopback_and_ends_with_ctrl_c():
    write_deep_model()
    program = ["-m", "quantize", "deep.mlirbc", "--calib=rows.npy", "--preset=w4", "--cluster=ray", "-o", "out.mlir"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    with psutil.Popen([sys.executable, *program], env=environment, stderr=subprocess.DEVNULL) as job:
        try:
            fitting_worker(job, lambda: job.poll() is None)
            # It must not finish while its sockets are read.
            job.suspend()
            started, addresses = job.children(recursive=True), set()
            for process in (job, *started):
                with contextlib.suppress(psutil.NoSuchProcess):
                    addresses |= {own.laddr.ip for own in process.net_connections() if own.status == "LISTEN"}
            job.send_signal(signal.SIGINT)
            job.resume()
            assert job.wait(10) == -signal.SIGINT
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                job.kill()
    assert addresses and all(address.endswith(local_cluster.LOOPBACK) for address in addresses), addresses
    _, left = psutil.wait_procs(started, timeout=10)
    assert [process for process in left if process.status() != psutil.STATUS_ZOMBIE] == []
    assert not Path("out.mlir").exists()
