//! Holds each method to a plain reference, on small matrices.

use ndarray::{Array1, Array2, Axis, s};

use super::gptq::{Polish, round_with_compensation};
use super::hessian::{Hessian, Moments};
use super::rows::RowLayout;
use super::smoothing::{Smoother, divided};
use super::steady::Origin;
use super::validation::Validation;
use crate::calibrate::Channels;
use crate::ir::Tensor;
use crate::model::units::WeightMatrix;
use crate::solve::{Format, QuantizedMatrix, Sharing, WeightGrid};
use crate::tests::fixtures::noise;

const WIDTH: usize = 40;

/// Rows near a subspace and away from zero, as real activations are.
fn rows() -> Array2<f32> {
    noise(1, 600, 6).dot(&noise(2, 6, WIDTH)) + noise(3, 600, WIDTH) * 0.3 + noise(4, 1, WIDTH)
}

fn hessian(batches: &[Array2<f32>]) -> Hessian {
    let mut moments = Moments::new(WIDTH, 1, true, &[]);
    for rows in batches {
        moments.add(rows.view(), rows.view(), &[]);
    }
    moments.factor(&[], None, true).unwrap()
}

fn inverse(matrix: &Array2<f64>) -> Array2<f64> {
    let size = matrix.nrows();
    let mut both = ndarray::concatenate![Axis(1), matrix.view(), Array2::eye(size)];
    for pivot in 0..size {
        let row = &both.row(pivot) / both[[pivot, pivot]];
        for other in 0..size {
            let factor = both[[other, pivot]];
            both.row_mut(other).scaled_add(-factor, &row);
        }
        both.row_mut(pivot).assign(&row);
    }
    both.slice(s![.., size..]).to_owned()
}

/// Optimal Brain Quantization: rounds one row, and moves the others by a column of the inverse
/// Hessian of those that are left, which is inverted anew each time.
fn plain_gptq(weights: &Array2<f32>, grid: &WeightGrid, hessian: &Hessian) -> Array2<i8> {
    let damped = hessian.damped.as_ref().unwrap().mapv(f64::from);
    let (mut weights, mut codes) = (weights.mapv(f64::from), Array2::zeros(weights.dim()));
    for last in (0..WIDTH).rev() {
        let (row, inverse) = (hessian.order[last], inverse(&damped.slice(s![..=last, ..=last]).to_owned()));
        for column in 0..weights.ncols() {
            let parameters = grid.parameters[[row / grid.rows_per_group, column]];
            let code = parameters.encode(weights[[row, column]] as f32, grid.format.storage());
            let error = weights[[row, column]] - f64::from(parameters.decode(code));
            codes[[row, column]] = code as i8;
            for other in 0..last {
                weights[[hessian.order[other], column]] -= error * inverse[[other, last]] / inverse[[last, last]];
            }
        }
    }
    codes
}

#[test]
fn compensated_rounding_gives_the_codes_of_the_plain_algorithm() {
    let (weights, hessian) = (noise(5, WIDTH, 5), hessian(&[rows()]));
    for format in [Format::weight(4, true, Sharing::Channel), Format::weight(3, false, Sharing::Group(16))] {
        let grid = WeightGrid::spanning(weights.view(), format);
        let fast = round_with_compensation(weights.view(), &grid, std::slice::from_ref(&hessian), Polish::No);
        assert_eq!(fast.codes, plain_gptq(&weights, &grid, &hessian));
    }
}

#[test]
fn each_way_of_rounding_beats_the_one_before() {
    let (weights, hessians) = (noise(5, WIDTH, 32), [hessian(&[rows()])]);
    let grid = WeightGrid::spanning(weights.view(), Format::weight(4, true, Sharing::Channel));
    let error = |matrix: QuantizedMatrix| {
        let lost = (&weights - &matrix.dequantized()).select(Axis(0), &hessians[0].order);
        (hessians[0].damped.as_ref().unwrap().dot(&lost) * &lost).sum()
    };
    let [compensated, polished] = [Polish::No, Polish::Yes]
        .map(|polish| error(round_with_compensation(weights.view(), &grid, &hessians, polish)));
    assert!(compensated < 0.5 * error(grid.round_to_nearest(weights.view())));
    assert!(polished < compensated);
}

#[test]
fn moments_summed_over_batches_are_the_covariance_of_all_rows() {
    let rows = rows();
    let hessian = hessian(&[rows.slice(s![..50, ..]).to_owned(), rows.slice(s![50.., ..]).to_owned()]);
    let centred = (&rows - &rows.mean_axis(Axis(0)).unwrap()).select(Axis(1), &hessian.order);
    let covariance = centred.t().dot(&centred) / rows.nrows() as f32;
    for ((a, b), found) in hessian.damped.unwrap().indexed_iter() {
        // Damping raises the diagonal.
        let is_right = if a == b { *found > covariance[[a, b]] } else { (found - covariance[[a, b]]).abs() < 1e-3 };
        assert!(is_right, "{found} at {a}, {b}");
    }
}

#[test]
fn bias_correction_is_the_mean_of_what_rounding_loses() {
    let (rows, weights) = (rows(), noise(5, WIDTH, 5));
    let matrix = WeightGrid::spanning(weights.view(), Format::weight(4, true, Sharing::Channel))
        .round_to_nearest(weights.view());
    let target = rows.dot(&weights);
    let expected = (&target - &rows.dot(&matrix.dequantized())).mean_axis(Axis(0)).unwrap();
    let validation = Validation {
        rows: rows.view(),
        target: target.view(),
        hessians: &[hessian(std::slice::from_ref(&rows))],
        gradients: Vec::new(),
        weights: weights.view(),
        offset: Array1::zeros(5),
        corrects_bias: true,
    };
    assert!(expected.iter().any(|shift| shift.abs() > 0.1));
    assert!((validation.score(matrix).correction - expected).iter().all(|error| error.abs() < 1e-3));
}

#[test]
fn smoothing_keeps_the_product_and_tames_an_outlier_as_plain_rounding_confirms() {
    let (mut rows, mut weights) = (noise(1, 600, WIDTH), noise(5, WIDTH, 8));
    rows.column_mut(7).mapv_inplace(|value| 50.0 * value);
    weights.row_mut(7).mapv_inplace(|value| value / 50.0);
    let channels = Channels::of(&[Tensor::new(rows.shape(), rows.iter().copied().collect())], &[1]).unwrap();
    let (format, weight_format) = (Format::activation(8, false), Format::weight(8, true, Sharing::Channel));
    let stored = Tensor::new(weights.shape(), weights.iter().copied().collect());
    let smoother = Smoother::new(
        &RowLayout::Matrix,
        &channels,
        Some(format),
        Origin::Features,
        &[(&WeightMatrix::new(stored, false, None), weight_format)],
    );
    let identity = smoother.identity();
    let smoothing = smoother.best(&identity, false).unwrap();

    let error = |map: &crate::model::units::ChannelMap, rounds: bool| {
        let (scale, shift) = (Array1::from(map.scale.clone()), Array1::from(map.shift.clone()));
        let (mut inputs, smoothed) = (&rows * &scale + &shift, divided(weights.view(), &RowLayout::Matrix, &map.scale));
        if rounds {
            let parameters = format.parameters(channels.extremes(map));
            inputs.mapv_inplace(|value| parameters.decode(parameters.encode(value, format.storage())));
        }
        ((inputs - &shift).dot(&smoothed) - rows.dot(&weights)).pow2().mean().unwrap()
    };
    assert!(error(&smoothing.map, false) < 1e-9);
    assert!(error(&smoothing.map, true) < error(&identity.map, true) / 20.0);
}
