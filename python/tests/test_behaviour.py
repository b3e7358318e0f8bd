"""What a library owes its host: warnings, progress, signals, threads, memory and files."""

import contextlib
import gc
import itertools
import logging
import os
import pty
import signal
import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc
import types
from pathlib import Path

import numpy as np
import pytest
import quantize
from conftest import DATA, DIGITS, command
from quantize._progress import Progress

CALIB = np.load(DATA / "calib.npy")

ENDLESS = """func.func @main(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %go = stablehlo.constant dense<true> : tensor<i1>
  %end = stablehlo.while(%own = %x) : tensor<1x2xf32>
    cond { stablehlo.return %go : tensor<i1> }
    do { %next = stablehlo.sine %own : tensor<1x2xf32>  stablehlo.return %next : tensor<1x2xf32> }
  %w = stablehlo.constant dense<[[1.0, -0.3], [0.7, 0.9]]> : tensor<2x2xf32>
  %y = stablehlo.dot %end, %w : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32>
  return %y : tensor<1x2xf32>
}"""


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], text=True, timeout=300, **options)


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_warnings_blame_the_caller_notes_are_logged_and_nothing_is_printed(caplog, capfd):
    caplog.set_level(logging.INFO, "quantize")
    with pytest.warns(quantize.QuantizeWarning, match="`group_size` has no effect") as caught:
        result = quantize.quantize(DIGITS, [(CALIB[:8], np.full(8, 77))], effort="quick", group_size=8)
    assert caught[0].filename == __file__
    assert result.report.warnings == [str(caught[0].message)]
    assert "the labels in calib are not used: label 77" in caplog.text
    assert capfd.readouterr() == ("", "")


def test_another_thread_runs_meanwhile_and_can_interrupt(temporary):
    Path("endless.mlir").write_text(ENDLESS)
    started, sent = threading.Event(), []

    def interrupt():
        started.wait()
        time.sleep(0.3)
        sent.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    def samples():
        yield np.ones((1, 2), np.float32)
        started.set()

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        quantize.quantize("endless.mlir", samples(), max_loop_trips=2**60, output="m.mlir")
    assert time.monotonic() - sent[0] < 1

    # The job's threads have stopped too.
    before = time.process_time()
    time.sleep(0.5)
    assert time.process_time() - before < 0.1
    assert sorted(path.name for path in Path().rglob("*")) == ["endless.mlir", "temporary"]


def test_a_job_that_is_refused_memory_raises_and_python_goes_on():
    # Too little for the checks ahead of a large tensor, and too much for the limit.
    Path("wide.mlir").write_text(
        """func.func @main(%x: tensor<1x1xf32>) -> tensor<60000000x1xf32> {
          %w = stablehlo.constant dense<0.5> : tensor<1x1xf32>
          %y = stablehlo.dot %x, %w : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
          %z = stablehlo.broadcast_in_dim %y, dims = [0, 1] : (tensor<1x1xf32>) -> tensor<60000000x1xf32>
          return %z : tensor<60000000x1xf32>
        }"""
    )
    code = f"""
import numpy, quantize, resource
quantize.inspect({str(DIGITS)!r}, threads=1)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 200_000_000, -1))
try:
    quantize.quantize("wide.mlir", numpy.ones((1, 1), "float32"), threads=1)
except MemoryError as error:
    print(error)
resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
print(len(quantize.inspect({str(DIGITS)!r})), "units")
"""
    printed = python(code, stdout=subprocess.PIPE, check=True).stdout
    assert printed.startswith("the job needs more memory than there is") and printed.endswith("5 units\n")


def test_samples_beyond_the_first_wait_in_a_file_that_goes_with_the_result():
    def unnamed_bytes():
        links = [link for link in Path("/proc/self/fd").iterdir() if link.exists()]
        return sum(link.stat().st_size for link in links if link.stat().st_nlink == 0 and link.is_file())

    rows, before = np.tile(CALIB[:64], (32, 1, 1, 1)), unnamed_bytes()
    tracemalloc.start()
    result = quantize.quantize(DIGITS, (rows + step / 100 for step in range(100)), effort="quick", limit=100)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 15 * rows.nbytes
    assert 60 * rows.nbytes < unnamed_bytes() - before < 80 * rows.nbytes

    del result
    gc.collect()
    assert unnamed_bytes() - before < rows.nbytes


def test_limit_ends_an_endless_generator():
    report = quantize.quantize(DIGITS, itertools.cycle(CALIB), limit=12, effort="quick", measure_units=True).report
    assert report.samples == 12


def test_a_terminal_gets_a_bar_which_is_then_erased():
    ours, theirs = pty.openpty()
    samples = f"numpy.load({str(DATA / 'calib.npy')!r})"
    code = f"import numpy, quantize; quantize.quantize({str(DIGITS)!r}, {samples}, effort='quick')"
    drawn = ""
    with subprocess.Popen([sys.executable, "-c", code], stderr=theirs) as child, contextlib.suppress(OSError):
        os.close(theirs)
        # Linux ends a terminal's output with an error.
        while piece := os.read(ours, 4096):
            drawn += piece.decode()
    os.close(ours)
    assert child.returncode == 0
    assert "Reading samples  1/1" in drawn and "\n" not in drawn
    assert drawn.split("\r")[-2].isspace()


def test_the_bar_is_that_of_the_whole_job(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "69")
    progress = Progress(True)
    progress.filled = 0.5
    progress.show("Refining", 0, 7, share=0.5)
    assert f"Refining         [{'#' * 15:<20}] 0/7" in capsys.readouterr().err


def test_a_notebook_gets_one_output_that_is_replaced(monkeypatch):
    shown = []

    def display(forms, raw, display_id):
        shown.append(("new", forms))
        return types.SimpleNamespace(update=lambda forms, raw: shown.append(("update", forms)))

    shell = types.SimpleNamespace(kernel=None)
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", types.SimpleNamespace(display=display))
    quantize.quantize(DIGITS, CALIB[:8], effort="quick")
    assert [kind for kind, _ in shown] == ["new"] + ["update"] * (len(shown) - 1)
    assert "<progress" in shown[0][1]["text/html"] and shown[-1][1] == {"text/plain": ""}


def test_a_callback_sees_the_stages_of_the_job_and_can_stop_it():
    Path("endless.mlir").write_text(ENDLESS)

    def watch(stage, done, steps):
        if stage != "Reading samples":
            raise TimeoutError(f"{stage}: {done} of {steps}")

    with pytest.raises(TimeoutError, match="Calibrating: 0 of 3"):
        quantize.calibrate("endless.mlir", np.ones((3, 2), np.float32), max_loop_trips=2**60, progress=watch)


def test_only_numpy_is_needed_and_a_missing_extra_is_named():
    code = f"""
import sys, quantize
assert "numpy" not in sys.modules
result = quantize.quantize({str(DIGITS)!r}, preset="w8")
assert not {{"jax", "torch", "tensorflow", "iree", "safetensors"}} & set(sys.modules)
sys.modules["jax"] = None
result.compile("xla")
"""
    last_lines = python(code, stderr=subprocess.PIPE).stderr.splitlines()[-2:]
    assert last_lines == [
        "ModuleNotFoundError: compiling for xla needs `jax`",
        "  help: install quantize with its extra [jax]",
    ]


def test_the_package_is_the_command_too():
    def run(*words):
        return subprocess.run([sys.executable, "-m", "quantize", *words], capture_output=True, text=True)

    assert run("inspect", DIGITS).stdout == command("inspect", DIGITS)
    assert run("--version").stdout == command("--version") == f"quantize {quantize.__version__}\n"
    assert (run("missing.mlir").returncode, run("--missing").returncode) == (1, 2)
