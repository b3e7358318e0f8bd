//! The public Rust API.

use std::time::{Duration, Instant};

use quantize::ndarray::{Array2, Axis};
use quantize::{Cancel, InputFile, Module, Options, Quantizer, Sample, Samples};

use crate::graph::Graph;
use crate::support::{Folder, noise};

#[test]
fn the_library_gives_the_command_lines_bytes() {
    let (folder, (mut graph, x)) = (Folder::new(), Graph::new(&[1, 8]));
    let y = graph.dot(&x, &noise(1, 32));
    folder.write("model.mlir", graph.finish(&y));
    folder.write_npy("x.npy", &[64, 8], &noise(2, 512));
    let (module, quantizer) =
        (Module::open(folder.path("model.mlir")).unwrap(), Quantizer::new().emit("fused").unwrap());

    let samples = Array2::from_shape_vec((64, 8), noise(2, 512)).unwrap().mapv(f64::from);
    let (quantized, report) = quantizer.quantize(module.clone(), samples.axis_chunks_iter(Axis(0), 1)).unwrap();
    let mut text = Vec::new();
    quantized.write(&mut text).unwrap();
    assert_eq!(
        String::from_utf8(text).unwrap(),
        folder.quantize("--calib x.npy model.mlir --emit fused -o -").succeeds().stdout
    );
    assert!(report.sqnr_db().unwrap() > 35.0);

    // The checks and warnings are the command line's too.
    let mut marked = samples.clone();
    marked[[37, 0]] = -9999.0;
    let (_, report) = quantizer.quantize(module.clone(), [marked]).unwrap();
    assert!(report.warnings()[0].contains("sample 0[37]"), "{:?}", report.warnings());

    let error = quantizer.quantize(module.clone(), [Array2::<f32>::zeros((1, 7))]).err().unwrap().to_string();
    assert!(error.contains("sample 0") && error.contains("1x7"), "{error}");
    assert!(quantizer.quantize(module, Vec::<Sample>::new()).is_err());
    assert!(Quantizer::new().preset("w9").unwrap_err().to_string().contains("w4a16"));
}

fn options(json: &str) -> Options {
    Options::from_json(json).unwrap()
}

#[test]
fn the_library_does_what_each_command_does() {
    let (folder, (mut graph, x)) = (Folder::new(), Graph::new(&[1, 8]));
    let y = graph.dot(&x, &noise(1, 32));
    folder.write("model.mlir", graph.finish(&y));
    folder.write_npy("x.npy", &[64, 8], &noise(2, 512));
    let (model, read) = (folder.path("model.mlir"), |name: &str| std::fs::read(folder.path(name)).unwrap());
    let rows = Array2::from_shape_vec((64, 8), noise(2, 512)).unwrap();
    let samples = Samples::from_arrays("rows", [rows.clone()]).unwrap();
    let on_samples = |json: &str| Options { calib: vec![samples.clone()], ..options(json) };

    let shard = |index: usize| quantize::calibrate(&*model, &on_samples(&format!(r#"{{"shard": "{index}/2"}}"#)));
    let shards = [0, 1].map(|index| shard(index).unwrap().result.to_input().unwrap());
    let statistics = quantize::merge(&shards, &Options::default()).unwrap().result;
    statistics.save(folder.path("ours.stats")).unwrap();
    folder.quantize("calibrate model.mlir --calib x.npy -o theirs.stats").succeeds();
    assert!(read("ours.stats") == read("theirs.stats"));

    // A result is saved in other forms, for which it is converted, or else quantized again.
    let module =
        quantize::quantize(&*model, &on_samples(r#"{"preset": "W4A8", "verify": "never"}"#)).unwrap().result.module;
    for (name, json, flags, is_quantized_again) in [
        ("m.mlirbc", "{}", "", false),
        ("m.mlir", r#"{"target": "iree"}"#, "--target iree", false),
        ("m.tflite", r#"{"io_type": "int8"}"#, "--io-type int8", true),
    ] {
        let saved = module.save(&Options { output: Some(folder.path(name)), ..options(json) }).unwrap();
        assert_eq!(saved.messages.notes.iter().any(|note| note.starts_with("quantizing again")), is_quantized_again);
        let ours = read(name);
        folder.quantize(&format!("model.mlir --calib x.npy --preset w4a8 -o {name} {flags}")).succeeds();
        assert!(ours == read(name), "{name}");
    }
    let refusal = module.save(&Options { output: Some(model.clone()), ..Options::default() }).err().unwrap();
    assert!(refusal.message().contains("also an input"), "{refusal}");

    let mut gate = options(r#"{"target_sqnr": 90}"#);
    gate.evaluation.eval = vec![samples.clone()];
    let compared = quantize::compare(&*model, module.clone(), &gate).unwrap();
    assert!(compared.result.sqnr_db() > Some(15.0) && compared.messages.shortfalls[0].starts_with("Target missed"));

    let results = quantize::run(module, &Options { inputs: Some(samples), ..Options::default() }).unwrap().result;
    let ours: Vec<f32> = results.samples.iter().flat_map(|results| results.to_f32().remove(0)).collect();
    assert_eq!(ours, folder.result_of("m.mlirbc", "x.npy"));

    let listing = quantize::inspect(&*model, &options(r#"{"preset": "w4"}"#)).unwrap().result;
    assert_eq!(listing.to_table(), folder.quantize("inspect model.mlir --preset w4").succeeds().stdout);
}

#[test]
fn messages_name_an_option_as_the_caller_writes_it() {
    let refusal = |json: &str| Options::from_json(json).and_then(|options| options.check()).unwrap_err();
    for (json, message) in [
        (r#"{"groupsize": 8}"#, "there is no option `groupsize`\n  help: did you mean `group_size`?"),
        (r#"{"emit": "qdq", "target": "xla"}"#, "`emit` cannot be used with `target`"),
        (r#"{"max_bits": -1}"#, "invalid value -1 for `max_bits`: the number cannot be negative"),
    ] {
        assert!(refusal(json).is_usage());
        assert_eq!(refusal(json).to_string(), message);
    }

    // What the user has written stays as it is, however much it looks like a flag.
    let mut unused = options(r#"{"preset": "w8", "group_size": 8}"#);
    let warnings = quantize::quantize(crate::support::DIGITS, &unused).unwrap().messages.warnings;
    assert!(warnings[0].starts_with("`group_size` has no effect"), "{warnings:?}");
    unused.precision.spec = Some(InputFile::from("--calib.toml"));
    let error = quantize::quantize(crate::support::DIGITS, &unused).err().unwrap();
    assert!(error.message().starts_with("cannot read --calib.toml"), "{error}");
}

#[test]
fn samples_that_do_not_stay_in_memory_are_read_back_as_they_were() {
    let identity = "func.func @main(%x: tensor<1x1024xf32>) -> tensor<1x1024xf32> { return %x : tensor<1x1024xf32> }";
    // Each batch has 8 MB.
    let batches =
        [0.0, 1.0, 2.0, 3.0].map(|batch| Array2::from_shape_fn((2000, 1024), |(row, _)| batch * 2000.0 + row as f32));
    let inputs = Some(Samples::from_arrays("batches", batches).unwrap());
    let results = quantize::run(Module::parse(identity).unwrap(), &Options { inputs, ..options(r#"{"limit": 16}"#) });
    let rows: Vec<_> = results.unwrap().result.samples.iter().map(|results| results.to_f32()[0][[0, 1023]]).collect();
    assert_eq!(rows, (0..16).map(|step| step as f32 * 500.0).collect::<Vec<_>>());
}

#[test]
fn a_job_can_be_cancelled_without_harm_to_the_next() {
    // With 200,000 trips, these 64 samples take many minutes.
    let module = |trips: usize| {
        let text = format!(
            "!t = tensor<128x128xf32>
            func.func @main(%x: !t) -> !t {{
            %w = stablehlo.constant dense<0.0078125> : !t
            %zero = stablehlo.constant dense<0> : tensor<i32>
            %end:2 = stablehlo.while(%i = %zero, %state = %x) : tensor<i32>, !t
            cond {{
              %trips = stablehlo.constant dense<{trips}> : tensor<i32>
              %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
              stablehlo.return %more : tensor<i1>
            }} do {{
              %one = stablehlo.constant dense<1> : tensor<i32>
              %next = stablehlo.add %i, %one : tensor<i32>
              %mixed = stablehlo.dot %state, %w : (!t, !t) -> !t
              stablehlo.return %next, %mixed : tensor<i32>, !t
            }}
            return %end#1 : !t }}"
        );
        Module::parse(text).unwrap()
    };
    let samples = |count| vec![Array2::from_shape_vec((128, 128), noise(1, 128 * 128)).unwrap(); count];
    let (cancel, start) = (Cancel::default(), Instant::now());
    let quantizer = Quantizer::new().effort("quick").unwrap();
    let outcome = std::thread::scope(|scope| {
        let job = scope.spawn(|| quantizer.clone().cancelled_by(&cancel).quantize(module(200_000), samples(64)));
        std::thread::sleep(Duration::from_millis(300));
        cancel.cancel();
        job.join().unwrap()
    });
    assert_eq!(outcome.err().unwrap().message(), "the job was cancelled");
    assert!(start.elapsed() < Duration::from_secs(30));
    assert!(quantizer.quantize(module(1), samples(1)).is_ok());
}
