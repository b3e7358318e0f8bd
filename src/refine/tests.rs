//! Holds each method to a plain reference, on small matrices.

use ndarray::{Array1, Array2, Axis, s};

use super::gptq::{Factoring, Hessian, Moments, Polish, round_group_by_group, round_with_compensation};
use super::observations::Observations;
use super::problem::{FloatWeight, Inputs, LayerProblem, Source};
use super::rows::RowLayout;
use super::smoothquant::{Smoother, divided};
use super::steps::Refinement;
use super::validation::Validation;
use crate::ir::Tensor;
use crate::model::units::WeightMatrix;
use crate::options::spec::{Flags, Spec};
use crate::rewrite::recipe::EncodedMatrix;
use crate::solve::{Format, QuantizedMatrix, Sharing, WeightGrid};
use crate::tests::fixtures::noise;

const WIDTH: usize = 40;

/// Rows near a subspace and away from zero, as real activations are.
fn rows() -> Array2<f32> {
    noise(1, 600, 6).dot(&noise(2, 6, WIDTH)) + noise(3, 600, WIDTH) * 0.3 + noise(4, 1, WIDTH)
}

fn hessian(batches: &[Array2<f32>]) -> Hessian {
    hessian_for_groups(batches, Vec::new())
}

fn hessian_for_groups(batches: &[Array2<f32>], group_sizes: Vec<usize>) -> Hessian {
    let mut moments = Moments::new(WIDTH, 1, true, &[]);
    for rows in batches {
        moments.add(rows.view(), rows.view(), &[]);
    }
    moments
        .factor(
            &[],
            &Factoring { source: Source::Hidden, is_centred: true, group_sizes, keeps_damped: true, sink: None },
        )
        .unwrap()
}

/// The float weights are decoded in blocks of `block_width` columns.
fn problem(rows: &Array2<f32>, weights: &Array2<f32>, preset: &str, block_width: usize) -> LayerProblem {
    let tensor = |matrix: &Array2<f32>| Tensor::new(matrix.shape(), matrix.iter().copied().collect());
    let spec = Spec::parse(&format!("preset = '{preset}'"), "spec.toml").unwrap();
    let setting = spec.resolve(&Flags::default(), &[]).unwrap().default.weights.unwrap();
    let nearest = setting.format.round(weights.view(), false, None);
    LayerProblem {
        layout: RowLayout::Matrix,
        inputs: Inputs { float: vec![tensor(rows)], ..Inputs::default() },
        source: Source::Features,
        quick_cast: None,
        weights: vec![FloatWeight {
            matrix: WeightMatrix::in_blocks(tensor(weights), false, block_width),
            nearest: EncodedMatrix::new(nearest, None),
            setting,
            bias: Vec::new(),
            is_tied: false,
        }],
        steps: Default::default(),
        has_fixed_graph: false,
    }
}

#[test]
fn a_weight_that_is_decoded_in_blocks_is_fitted_as_well_as_in_one_piece() {
    let (rows, weights) = (rows(), noise(5, WIDTH, 50));
    let [whole, in_blocks] = [50, 7].map(|block_width| {
        let mut fit = problem(&rows, &weights, "w4", block_width).fit().unwrap();
        let fitted = fit.weights.remove(0).unwrap();
        let scale = fit.input.map.map_or(Array1::ones(WIDTH), |map| map.scale.into());
        let output =
            (&rows * &scale).dot(&fitted.matrix.columns(0..50).dequantized()) + Array1::from(fitted.correction);
        (output - rows.dot(&weights)).pow2().sum()
    });
    assert!(in_blocks < 1.05 * whole, "{in_blocks} against {whole}");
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
fn scales_that_are_fitted_on_the_way_give_the_plain_codes_and_beat_those_fitted_ahead() {
    let (weights, hessians) = (noise(5, WIDTH, 300), [hessian_for_groups(&[rows()], vec![4, 8])]);
    let error = |matrix: &QuantizedMatrix| {
        let lost = (&weights - &matrix.dequantized()).select(Axis(0), &hessians[0].order);
        (hessians[0].damped.as_ref().unwrap().dot(&lost) * &lost).sum()
    };
    for size in [4, 8] {
        let format = Format::weight(4, false, Sharing::Group(size));
        let fitted = round_group_by_group(weights.view(), format, true, &hessians[0], Polish::No);
        assert_eq!(
            fitted.codes.slice(s![.., ..5]),
            plain_gptq(&weights.slice(s![.., ..5]).to_owned(), &fitted.grid, &hessians[0])
        );
        let ahead = WeightGrid::clipped(weights.view(), format, Some(&hessians[0].variances));
        let share = error(&fitted) / error(&round_with_compensation(weights.view(), &ahead, &hessians, Polish::No));
        assert!(share < 0.9, "{share}");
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
    let (problem, format) = (problem(&rows, &weights, "w8", 8), Format::activation(8, false));
    let observations = Observations::new(&problem).unwrap();
    let (smoother, channels) = (Smoother::new(&observations, Some(format)), &observations.channels);
    let identity = smoother.identity();
    let smoothing = smoother.best(&identity).unwrap();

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

#[test]
fn each_kind_of_block_gains_from_compensation_and_more_from_the_polish() {
    const INPUTS: usize = 256;
    // Off centre, for the minimums to have a part.
    let (weights, rows) =
        (noise(5, INPUTS, 32) + 0.3, noise(1, 1024, 64).dot(&noise(2, 64, INPUTS)) + noise(3, 1024, INPUTS));
    for preset in ["q2_k", "q3_k", "q4_k", "iq4_xs", "q4_0", "q8_0"] {
        let error = |without: &[Refinement]| {
            let problem = problem(&rows, &weights, preset, 32);
            let steps = problem.steps.without(without).without(&[Refinement::Smoothing, Refinement::Bias]);
            let fitted = LayerProblem { steps, ..problem }.fit().unwrap().weights.remove(0).unwrap();
            rows.dot(&(fitted.matrix.columns(0..32).dequantized() - &weights)).pow2().sum()
        };
        let nearest = problem(&rows, &weights, preset, 32).weights[0].nearest.columns(0..32).dequantized();
        let (nearest, compensated) = (rows.dot(&(nearest - &weights)).pow2().sum(), error(&[Refinement::Polish]));
        assert!(compensated < 0.5 * nearest && error(&[]) < compensated, "{preset}");
    }
}

#[test]
fn the_first_token_of_a_text_stays_all_but_exact_and_costs_the_others_little() {
    const INPUTS: usize = 256;
    let (weights, first) = (noise(1, INPUTS, 16), noise(2, 1, INPUTS));
    let errors = |place: usize| {
        let text = |seed: u64| {
            let mut rows = noise(10 + seed, 128, INPUTS);
            rows.row_mut(place).assign(&first.row(0));
            Tensor::new(rows.shape(), rows.iter().copied().collect())
        };
        let inputs = Inputs { float: (0..16).map(text).collect(), ..Inputs::default() };
        let problem = LayerProblem { inputs, source: Source::Text, ..problem(&first, &weights, "w4", 16) };
        let steps = problem.steps.without(&[Refinement::Smoothing, Refinement::Bias, Refinement::Spread]);
        let fitted = LayerProblem { steps, ..problem }.fit().unwrap().weights.remove(0).unwrap();
        let lost = fitted.matrix.columns(0..16).dequantized() - &weights;
        [first.dot(&lost).pow2().mean().unwrap(), lost.pow2().sum()]
    };
    let ([as_first, of_others], [as_second, usual]) = (errors(0), errors(1));
    assert!(as_first < as_second / 10.0, "{as_first} beside {as_second}");
    assert!(of_others < 1.15 * usual, "{of_others} beside {usual}");
}
