//! A model with samples to calibrate on and others to score it on.

use crate::support::{Folder, Outcome, noise};

pub const SEEDS: [u64; 3] = [100, 200, 300];

/// A matrix that keeps the variance of its input.
pub fn weight(seed: u64, rows: usize, columns: usize) -> Vec<f32> {
    noise(seed, rows * columns).into_iter().map(|value| value / (rows as f32).sqrt()).collect()
}

/// Rows that lie near a subspace, as real activations do.
pub fn correlated(seed: u64, rows: usize, width: usize, rank: usize) -> Vec<f32> {
    let (factors, basis) = (noise(seed, rows * rank), weight(seed + 1, rank, width));
    let mut values = noise(seed + 2, rows * width);
    for (position, value) in values.iter_mut().enumerate() {
        let (row, column) = (position / width, position % width);
        *value = 0.05 * *value + (0..rank).map(|k| factors[row * rank + k] * basis[k * width + column]).sum::<f32>();
    }
    values
}

/// With `model.mlir`, the first `calibration` of the samples in `calib.npy`, and the others in `eval.npy`.
pub fn scenario(model: &str, sample_shape: &[u64], samples: &[f32], calibration: usize) -> Folder {
    let folder = Folder::new();
    folder.write("model.mlir", model);
    let size = sample_shape.iter().product::<u64>() as usize;
    let (calib, eval) = samples.split_at(calibration * size);
    for (name, values) in [("calib.npy", calib), ("eval.npy", eval)] {
        folder.write_npy(name, &[&[(values.len() / size) as u64], sample_shape].concat(), values);
    }
    folder
}

impl Folder {
    /// Quantizes a scenario into `out.mlir`, with `report.json`.
    pub fn quantize_scenario(&self, flags: &str) -> Outcome {
        self.quantize(&format!("model.mlir --calib calib.npy --eval eval.npy -o out.mlir --report report.json {flags}"))
    }

    /// The SQNR of the worst output, from a run that needs no repair.
    #[track_caller]
    pub fn scored(&self, flags: &str) -> f64 {
        let outcome = self.quantize_scenario(flags).succeeds();
        assert!(!outcome.stderr.contains("the quantized model gave"), "{}", outcome.stderr);
        self.reported_sqnr()
    }

    #[track_caller]
    pub fn reported_sqnr(&self) -> f64 {
        let report = self.json("report.json");
        let outputs = report["outputs"].as_array().unwrap();
        assert!(outputs.iter().all(|output| output["non_finite"] == 0), "{outputs:?}");
        outputs.iter().map(|output| output["sqnr_db"].as_f64().unwrap_or(f64::INFINITY)).fold(f64::INFINITY, f64::min)
    }

    /// The quantized weights over the float ones, in the last report.
    pub fn size_ratio(&self) -> f64 {
        let report = self.json("report.json");
        report["weight_bytes"].as_f64().unwrap() / report["float_weight_bytes"].as_f64().unwrap()
    }
}
