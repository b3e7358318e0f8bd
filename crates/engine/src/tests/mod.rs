//! Seeded property tests: each tuned loop against a plain twin, under each dispatch level.

mod chains;
mod limits;
mod linear;
mod plans;
mod products;
mod windows;

use proptest::prelude::ProptestConfig;
use proptest::test_runner::RngSeed;

use super::view::View;
use quantize_ir::{Scalar, Tensor};

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() }
}

fn words(seed: u64) -> impl Iterator<Item = u64> {
    (0u64..).map(move |index| xxhash_rust::xxh3::xxh3_64_with_seed(&index.to_le_bytes(), seed))
}

/// Numbers from -1 to 1.
fn noise(seed: u64, count: usize) -> Vec<f32> {
    words(seed).take(count).map(|word| (word >> 40) as f32 / (1 << 23) as f32 - 1.0).collect()
}

/// Whole numbers up to `largest` in magnitude, whose short sums are exact in any order.
fn whole(seed: u64, count: usize, largest: f32) -> Vec<f32> {
    noise(seed, count).into_iter().map(|x| (x * largest).round() + 0.0).collect()
}

fn view(scalar: Scalar, shape: &[usize], numbers: Vec<f32>) -> View {
    Tensor::from_f32(scalar, shape, numbers).into()
}

/// Equal bits, except that all NaNs are alike.
#[track_caller]
fn assert_same(found: &View, expected: &View) {
    assert_eq!((found.scalar(), &found.shape), (expected.scalar(), &expected.shape));
    for (index, (a, b)) in found.to_tensor().numbers().zip(expected.to_tensor().numbers()).enumerate() {
        assert!(a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan(), "element {index} is {a}, not {b}");
    }
}
