use ndarray::Array2;

use super::*;
use crate::tests::fixtures::noise;

const WRITTEN: [(BlockType, f32); 11] = [
    (BlockType::Q2K, 10.0),
    (BlockType::Q3K, 16.0),
    (BlockType::Q4K, 22.0),
    (BlockType::Q5K, 28.0),
    (BlockType::Q6K, 34.0),
    (BlockType::Iq4Xs, 22.0),
    (BlockType::Iq4Nl, 22.0),
    (BlockType::Q4_0, 21.0),
    (BlockType::Q5_0, 27.0),
    (BlockType::Q8_0, 45.0),
    (BlockType::Mxfp4, 18.0),
];

/// About normal.
fn weights() -> Array2<f32> {
    (0..12).fold(Array2::zeros((512, 300)), |sum, seed| sum + noise(seed, 512, 300)) * 0.01
}

fn decibels(weights: &Array2<f32>, rounded: &QuantizedMatrix) -> f32 {
    10.0 * (weights.pow2().sum() / (rounded.dequantized() - weights).pow2().sum()).log10()
}

#[test]
fn each_type_keeps_what_its_bits_allow_and_gains_from_the_search() {
    let weights = weights();
    for (kind, least) in WRITTEN {
        let [spanning, searched] =
            [false, true].map(|may_clip| decibels(&weights, &BlockGrid::round(kind, weights.view(), may_clip, None)));
        println!("{kind:?} {spanning} {searched}");
        assert!(searched > least && searched > spanning, "{kind:?}: {searched} dB, and {spanning} without the search");
    }
}

#[test]
fn zeros_stay_zeros_and_no_size_of_weights_gives_a_nan() {
    let mut weights = weights().slice(s![.., ..4]).to_owned();
    for (mut column, factor) in weights.columns_mut().into_iter().zip([0.0, 1e-30, 1e-3, 1e12]) {
        column *= factor;
    }
    for (kind, _) in WRITTEN {
        let rounded = BlockGrid::round(kind, weights.view(), true, None).dequantized();
        assert!(rounded.iter().all(|weight| weight.is_finite()), "{kind:?}");
        assert!(rounded.column(0).iter().all(|&weight| weight == 0.0), "{kind:?}");
        let lost = (&rounded.column(2) - &weights.column(2)).pow2().sum();
        assert!(lost < 0.15 * weights.column(2).pow2().sum(), "{kind:?}");
    }
}

#[test]
fn important_rows_get_less_of_the_error() {
    let weights = weights();
    let importance: Vec<_> = (0..512).map(|row| if row % 16 == 0 { 100.0 } else { 1.0 }).collect();
    for kind in [BlockType::Q2K, BlockType::Q4K, BlockType::Iq4Xs] {
        let lost = (BlockGrid::round(kind, weights.view(), true, Some(&importance)).dequantized() - &weights).pow2();
        assert!(lost.slice(s![..;16, ..]).mean().unwrap() < 0.5 * lost.mean().unwrap(), "{kind:?}");
    }
}

#[test]
fn rescaled_blocks_hold_the_weights_times_the_factor() {
    let weights = weights();
    for (kind, _) in WRITTEN.into_iter().filter(|(kind, _)| !kind.has_units_in_powers_of_two()) {
        let rounded = BlockGrid::round(kind, weights.view(), true, None);
        let mut bytes: Vec<i8> = rounded.codes.t().iter().copied().collect();
        kind.rescale(bytemuck::cast_slice_mut(&mut bytes), 1.7);
        let rescaled = QuantizedMatrix::of_blocks(kind, weights.ncols(), bytes);
        assert!(decibels(&(rounded.dequantized() * 1.7), &rescaled) > 50.0, "{kind:?}");
    }
}
