//! The public Rust API.

use std::time::{Duration, Instant};

use quantize::ndarray::{Array2, Axis};
use quantize::{Cancel, Module, Quantizer, Sample};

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
