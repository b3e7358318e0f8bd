"""The commands on a model that is a file, beside the command line."""

import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest
import quantize
import safetensors.numpy
from conftest import DATA, DIGITS, assert_as_reported, batches, command, saved
from quantize import _runtimes

CALIB, EVAL, LABELS = (np.load(DATA / f"{name}.npy") for name in ("calib", "eval", "labels"))
FEW = CALIB[:24]


@pytest.fixture(scope="module")
def result():
    labelled = zip(batches(EVAL[:100], 32), batches(LABELS[:100], 32))
    return quantize.quantize(DIGITS, calib=batches(FEW, 10), eval=labelled)


@pytest.fixture
def few():
    np.save("few.npy", FEW)
    return "few.npy"


@pytest.mark.parametrize(
    "name, options, flags",
    [
        ("m.mlir", {}, ""),
        ("m.mlirbc", {}, ""),
        ("m.mlirbc", {"target": "iree"}, "--target iree"),
        (
            "m.mlir",
            {"target": "xla", "external_weights": "w.safetensors"},
            "--target xla --external-weights w.safetensors",
        ),
        ("m.mlir", {"emit": "stats"}, "--emit stats"),
        ("m.tflite", {"io_type": "int8"}, "--io-type int8"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*has no effect")
def test_what_is_saved_has_the_bytes_of_the_command_line(result, few, name, options, flags):
    command(DIGITS, "--calib", few, "-o", name, *flags.split())
    theirs = {path: path.read_bytes() for path in [Path(name), *Path().glob("*.safetensors")]}
    for path in theirs:
        path.unlink()
    result.save(name, **options)
    assert {path: path.read_bytes() for path in theirs} == theirs


def test_an_onnx_message_is_taken_like_its_file():
    onnx = pytest.importorskip("onnx")
    header = '<ir_version: 10, opset_import: ["": 21]>'
    model = onnx.parser.parse_model(f"{header} main (float[n, 64] x) => (float[n, 64] y) {{ y = MatMul(x, w) }}")
    weights = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, "model.onnx")
    for name, given in [("message.mlir", model), ("file.mlir", "model.onnx")]:
        assert quantize.quantize(given, [{"x": weights}], effort="quick", output=name).report.sqnr_db > 30
    assert Path("message.mlir").read_text() == Path("file.mlir").read_text()


def test_every_flag_is_a_keyword(few):
    flags = (
        "--preset w4a8 --weight-granularity tensor --without rounding,smoothing --full-integer --limit 9 --target xla"
    )
    command(DIGITS, "--calib", few, "-o", "theirs.mlir", *flags.split())
    options = {"weight_granularity": "tensor", "without": ["rounding", "smoothing"], "full_integer": True}
    result = quantize.quantize(DIGITS, FEW, preset="w4a8", target="xla", tune=False, limit=np.array(9), **options)
    result.save("ours.mlir")
    assert Path("ours.mlir").read_text() == Path("theirs.mlir").read_text()


@pytest.mark.parametrize("target", ["xla", "iree"])
def test_a_result_for_a_target_is_saved_with_a_weights_file_without_a_second_job(few, target, caplog):
    caplog.set_level("INFO", "quantize")
    command(DIGITS, "--calib", few, "--target", target, "-o", "m.mlirbc", "--external-weights", "m.safetensors")
    theirs = [Path(name).read_bytes() for name in ("m.mlirbc", "m.safetensors")]
    quantize.quantize(DIGITS, FEW, target=target).save("m.mlirbc", external_weights="m.safetensors")
    assert [Path(name).read_bytes() for name in ("m.mlirbc", "m.safetensors")] == theirs
    assert "quantizing again" not in caplog.text


def test_the_report_has_the_figures_of_the_command_line(result, few):
    np.savez("eval.npz", x=EVAL[:100], labels=LABELS[:100])
    command(DIGITS, "--calib", few, "--eval", "eval.npz", "-o", "m.mlir", "--report", "r.json")
    theirs, report = json.loads(Path("r.json").read_text()), result.report
    for key in ("samples", "outputs", "accuracy", "weight_bytes"):
        assert report.to_dict()[key] == theirs[key]
    assert report.sqnr_db == report.outputs[0].sqnr_db == theirs["outputs"][0]["sqnr_db"]
    assert report.accuracy[0].quantized > 0.9
    assert report.changed_samples[0].name.startswith("eval[")
    with pytest.raises(AttributeError, match="only name, type, sqnr_db"):
        report.outputs[0].snr

    assert "Units: 5 quantized (w8a8)" in repr(result)
    assert 'srcdoc="&lt;!doctype html&gt;' in result._repr_html_()
    report.save("r.html")
    assert Path("r.html").read_text() == report.to_html()
    assert "quantize-" not in report.to_html() + report.to_json()


@pytest.mark.parametrize("target", ["xla", "iree"])
def test_a_saved_module_runs_as_reported(result, target):
    result.save("m.mlirbc", target=target, external_weights="m.safetensors")
    np.save("eval.npy", EVAL[:100])
    command("run", DIGITS, "--inputs", "eval.npy", "-o", "exact.npz")
    exact, fast = np.load("exact.npz")["out0"].reshape(100, 10), quantize.load("m.mlirbc").compile(target)
    assert_as_reported(result.report, exact, fast(EVAL[:100]))
    np.testing.assert_array_equal(fast(arg0=EVAL[:100]), fast(EVAL[:100]))
    with pytest.raises(quantize.Error, match=r"`arg0` is float32\[2, 3\], but the model takes float32\["):
        fast(np.zeros((2, 3), np.float32))


def test_a_result_outlives_its_file():
    first = quantize.quantize(DIGITS, preset="w8", output="m.mlir")
    written = Path("m.mlir").read_text()
    quantize.quantize(DIGITS, preset="w4", output="m.mlir")
    assert saved(first) == written


def test_arrays_cross_however_they_lie_in_memory():
    rows = np.round(FEW * 16) / 16
    twins = [np.asfortranarray(rows), rows.astype(">f8"), np.repeat(rows, 2, axis=0)[::2], rows.astype(np.float16)]
    expected = saved(quantize.quantize(DIGITS, rows, effort="quick"))
    assert all(saved(quantize.quantize(DIGITS, twin, effort="quick")) == expected for twin in twins)


def test_a_reports_figures_can_be_pickled(result):
    assert pickle.loads(pickle.dumps(result.report)).outputs[0].sqnr_db == result.report.sqnr_db


def test_saving_and_compiling_ignore_no_option(result):
    with pytest.raises(quantize.UsageError, match="`output` does not apply to `save`"):
        result.save("a.mlir", output="b.mlir")
    with pytest.raises(quantize.UsageError, match="`preset` does not apply to saving"):
        result.save("a.mlir", preset="w4")
    with pytest.raises(quantize.UsageError, match="`external_weights` does not apply to `compile`"):
        result.compile(external_weights="w.safetensors")
    with pytest.raises(quantize.Error, match='add `output="model.tflite"`'):
        quantize.quantize(DIGITS, FEW, io_type="int8")


def test_options_of_saving_add_to_the_form_of_the_result():
    for_litert = quantize.quantize(DIGITS, FEW, effort="quick", target="litert", io_type="int8")
    assert for_litert.save("m.tflite", require_integer=True).to_dict()["ports"] == for_litert.report.to_dict()["ports"]
    with pytest.raises(quantize.Error, match="`external_weights` does not go with"):
        for_litert.save("m", external_weights="w.safetensors")

    options = {"effort": "quick", "preset": "w4", "target": "iree"}
    quantize.quantize(DIGITS, FEW, **options).save("later.mlir", keep_weights_packed=True)
    quantize.quantize(DIGITS, FEW, **options, keep_weights_packed=True, output="direct.mlir")
    assert Path("later.mlir").read_text() == Path("direct.mlir").read_text()


def test_a_saved_file_has_its_own_size_and_can_be_verified():
    direct = quantize.quantize(DIGITS, FEW, effort="quick", preset="w4a8", emit="fused").report
    later = quantize.quantize(DIGITS, FEW, effort="quick", preset="w4a8").save("m.mlir", emit="fused")
    assert (later.weight_bytes, later.quantized_model) == (direct.weight_bytes, "m.mlir")
    for_xla = quantize.quantize(DIGITS, FEW, effort="quick", target="xla", verify="never")
    assert for_xla.save("m.mlir", verify="always").verified.runtime == "xla"


def test_a_size_limit_holds_for_a_file_that_is_saved_later():
    result = quantize.quantize(DIGITS, FEW, effort="quick", max_size="20kB")
    result.save("m.mlirbc")
    assert Path("m.mlirbc").stat().st_size <= 20_000
    with pytest.warns(quantize.AccuracyWarning, match="as text it takes"):
        result.save("m.mlir")


def test_a_result_outlives_the_checkpoint_that_was_mapped_for_it():
    Path("m.mlir").write_text("""!w = tensor<32x32xf32>
        func.func @main(%x: !w, %a: !w loc("a"), %b: !w loc("b")) -> !w {
          %0 = stablehlo.dot_general %x, %a, contracting_dims = [1] x [0] : (!w, !w) -> !w
          %1 = stablehlo.add %0, %b : !w
          return %1 : !w
        }""")
    arrays = np.random.default_rng(0).normal(size=(6, 32, 32)).astype(np.float32)
    safetensors.numpy.save_file({"a": arrays[0], "b": arrays[1]}, "w.safetensors")
    result = quantize.quantize("m.mlir", arrays[2:], weights="w.safetensors", memory="1kB")
    before = saved(result)
    with open("w.safetensors", "r+b") as checkpoint:
        checkpoint.seek(-4096, 2)
        checkpoint.write(bytes(4096))
    assert saved(result) == before


def test_values_may_be_written_as_on_the_command_line():
    as_words = quantize.quantize(DIGITS, FEW, preset="w4", group_size="16", without="bias,rounding")
    as_values = quantize.quantize(DIGITS, FEW, preset="w4", group_size=16, without=["bias", "rounding"])
    assert saved(as_words) == saved(as_values)
    with pytest.raises(quantize.UsageError, match="nan for `target_sqnr`"):
        quantize.quantize(DIGITS, FEW, target_sqnr=float("nan"))


def test_statistics_can_be_pickled():
    shard = quantize.calibrate(DIGITS, FEW, shard="0/2")
    shard.save("a.stats")
    pickle.loads(pickle.dumps(shard)).save("b.stats")
    assert Path("a.stats").read_bytes() == Path("b.stats").read_bytes()


def test_compiling_warns_if_it_makes_another_model_than_the_reported_one():
    for_litert = quantize.quantize(DIGITS, FEW, effort="quick", output="m.tflite")
    with pytest.warns(quantize.QuantizeWarning, match="`report` is not about it"):
        for_litert.compile("xla")
    with warnings.catch_warnings():
        warnings.simplefilter("error", quantize.QuantizeWarning)
        quantize.quantize(DIGITS, FEW, effort="quick", target="iree").compile("xla")


def test_specs_are_files_dicts_or_objects():
    Path("spec.toml").write_text('preset = "w4"\n[[unit]]\nop = "conv"\nindex = -1\nweights = { bits = 8 }\n')
    as_dict = {"preset": "w4", "unit": [{"op": "conv", "index": -1, "weights": {"bits": 8}}]}
    as_object = quantize.Spec(preset="w4", unit=[quantize.Rule(op="conv", index=-1, weights=quantize.Weights(bits=8))])
    listings = [quantize.inspect(DIGITS, spec=spec) for spec in ("spec.toml", as_dict, as_object)]
    theirs = json.loads(command("inspect", DIGITS, "--spec", "spec.toml", "--json"))["units"]
    assert {unit["preset"] for unit in theirs} == {"w4", "w8"}
    assert all([unit.to_dict() for unit in units] == theirs for units in listings)
    assert quantize.inspect(DIGITS, spec_template=True) == command("inspect", DIGITS, "--spec-template")
    with pytest.raises(quantize.Error, match=r'no unit matches name `conv_9`(.|\n)*"name": "conv_9"'):
        quantize.inspect(DIGITS, spec=[quantize.Rule(name="conv_9", preset="float")])


def test_the_spec_classes_have_the_keys_of_the_schema():
    schema = json.loads((DIGITS.parents[2] / "schemas/spec.schema.json").read_text())
    tables = {quantize.Spec: schema, quantize.Rule: schema["$defs"]["rule"]}
    tables |= {quantize.Weights: schema["$defs"]["weights"], quantize.Activations: schema["$defs"]["activation_table"]}
    for kind, table in tables.items():
        assert set(vars(kind())) == set(table["properties"]) - {"$schema", "version"}


def test_statistics_of_shards_merge_and_stand_for_samples(few):
    merged = quantize.merge(quantize.calibrate(DIGITS, FEW, shard=f"{index}/2") for index in range(2))
    merged.save("ours.stats")
    command("calibrate", DIGITS, "--calib", few, "-o", "theirs.stats")
    assert Path("ours.stats").read_bytes() == Path("theirs.stats").read_bytes()
    quantize.quantize(DIGITS, stats=merged, output="ours.mlir")
    assert Path("ours.mlir").read_text() == command(DIGITS, "--stats", "theirs.stats", "-o", "-")


def test_compare_is_a_gate_and_convert_lowers(result):
    with pytest.warns(quantize.AccuracyWarning, match="90"):
        report = quantize.compare(DIGITS, result, EVAL[:100], labels=LABELS[:100], target_sqnr=90, measure_units=True)
    assert report.shortfalls
    assert report.outputs[0].sqnr_db == pytest.approx(result.report.sqnr_db, abs=0.1)
    assert report.accuracy[0].quantized == result.report.accuracy[0].quantized
    assert all(unit.effect_db > 20 for unit in report.units)

    quantize.convert(result, "ours.mlir", emit="qdq")
    result.save("neutral.mlir")
    assert Path("ours.mlir").read_text() == command("convert", "neutral.mlir", "--emit", "qdq")


def test_mixed_precision_meets_its_target():
    report = quantize.quantize(DIGITS, FEW, preset="w4a8", effort="quick", target_sqnr=30).report
    assert report.sqnr_db >= 30 and not report.shortfalls and report.weight_bytes < 30_000
    # That takes 6 bits everywhere, and less takes a mix.
    report = quantize.quantize(DIGITS, FEW, eval=FEW, preset="w4a8", effort="quick", target_sqnr=26).report
    assert report.sqnr_db >= 26 and len({unit.preset for unit in report.units}) > 1


def test_a_size_is_a_number_or_has_a_unit():
    reports = [quantize.quantize(DIGITS, FEW, effort="quick", max_size=size).report for size in (25_000, "25kB")]
    assert 15_000 < reports[0].weight_bytes == reports[1].weight_bytes <= 25_000


def test_entry_points_take_their_own_samples():
    Path("left.mlir").write_bytes(DIGITS.read_bytes())
    Path("right.mlir").write_bytes(DIGITS.read_bytes())
    samples = {"left": batches(FEW, 8), "right": DATA / "calib.npy"}
    result = quantize.quantize(["left.mlir", "right.mlir"], samples, effort="quick", limit=3)
    assert len(result.report.outputs) == 2
    assert (np.argmax(result.compile(entry="right")(EVAL[:20]), axis=1) == LABELS[:20]).mean() > 0.8
    with pytest.raises(quantize.Error, match="its entry points are left, right"):
        result.compile()


@pytest.mark.parametrize(
    "options, message",
    [
        ({"groupsize": 8}, "no option `groupsize`\n  help: did you mean `group_size`"),
        ({"preset": "w9"}, 'invalid value "w9" for `preset`.*w8a8'),
        ({"full_integer": "yes"}, "for `full_integer`.*expected a boolean"),
        ({"measure_units": "no"}, "for `measure_units`.*expected a boolean"),
        ({"progress": "off"}, "`progress` is True or False"),
        ({"write_spec": True}, "for `write_spec`.*expected path"),
        ({"stats": {"a": 1}}, "for `stats`.*expected path"),
        ({"output": "-"}, "`output` must be a file"),
        ({"emit": "qdq", "target": "xla"}, "`emit` cannot be used with `target`"),
        ({"external_weights": "w.safetensors"}, "pass `output` too"),
        ({"batch_size": 8}, "`batch_size` does not apply to a model that is exported already"),
    ],
)
def test_bad_options_are_refused_before_a_sample_is_read(options, message):
    samples = iter([FEW])
    with pytest.raises(quantize.UsageError, match=message):
        quantize.quantize(DIGITS, samples, **options)
    assert next(samples) is FEW


@pytest.mark.parametrize(
    "samples, message",
    [
        ([], "`calib` holds no samples"),
        (3, "`calib` cannot be iterated over"),
        (["a.npy"], "`calib` holds strings"),
        ([FEW, {"x": object()}], r"calib\[1\]: it holds a value of type object"),
        ([FEW, FEW[:, :3]], r"does not fit input(.|\n)*--> calib\[1\]"),
        ([FEW, FEW * np.nan], r"a NaN reaches(.|\n)*--> calib\[1\]\[0\]"),
    ],
)
def test_a_bad_sample_is_named(samples, message):
    with pytest.raises(quantize.Error, match=message):
        quantize.quantize(DIGITS, samples, output="m.mlir")
    assert not list(Path().iterdir())


def test_nothing_that_is_made_of_a_job_overwrites_its_inputs():
    Path("model.mlir").write_bytes(DIGITS.read_bytes())
    Path("spec.json").write_text("{}")
    np.savez(Path("few.npz"), FEW)
    Path("link.stats").symlink_to("few.npz")
    stats = quantize.calibrate("model.mlir", "few.npz")
    result = quantize.quantize("model.mlir", stats=stats, spec="spec.json")
    for write in [
        lambda: result.save("model.mlir"),
        lambda: result.report.save("spec.json"),
        lambda: stats.save("link.stats"),
        lambda: quantize.convert(result, "model.mlir"),
    ]:
        with pytest.raises(quantize.Error, match="also an input"):
            write()
    with pytest.raises(quantize.Error, match="no .json format"):
        stats.save("stats.json")


def test_a_second_job_for_another_form_reads_the_same_files_or_refuses(few, monkeypatch):
    Path("model.mlir").write_bytes(DIGITS.read_bytes())
    result = quantize.quantize("model.mlir", few, effort="quick")
    result.save("here.tflite")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    result.save("there.tflite")
    assert Path("there.tflite").read_bytes() == Path("../here.tflite").read_bytes()
    np.save(f"../{few}", FEW[:5])
    with pytest.raises(quantize.Error, match="few.npy has changed"):
        result.save("there.tflite")


def test_a_runtime_is_not_given_the_weights_of_another_job():
    for name, preset in (("a.mlirbc", "w8"), ("b.mlirbc", "w4")):
        quantize.quantize(DIGITS, preset=preset, target="xla", output=name, external_weights="w.safetensors")
    weights = Path("w.safetensors")
    for has_digest in (True, False):
        if not has_digest:
            weights.write_bytes(weights.read_bytes().replace(b"weights_digest", b"something_else"))
        _runtimes.load("xla", Path("b.mlirbc"), weights)
        with pytest.raises(quantize.Error, match="does not hold the weights of this module"):
            _runtimes.load("xla", Path("a.mlirbc"), weights)
