//! The Hessian of a unit's squared error in its weights, which is the covariance of its input.
//!
//! Unlike GPTQ's, it is taken about the mean if bias correction follows, which mends whatever is constant.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView2, ArrayViewMut1, Axis, CowArray, azip, s};

use super::kronecker::Kronecker;
use super::sink;
use crate::engine::{Precision, for_each_band};
use crate::execute::backend;
use crate::refine::grouped::{columns_of, each_group};
use crate::refine::input::InputEncoding;
use crate::refine::linear::{column_sums, mirror, product};
use crate::refine::observations::Observations;
use crate::refine::problem::{LayerProblem, Source};
use crate::refine::shortfall::Shortfall;
use crate::refine::steps::Refinement;
use crate::refine::tuning;

/// For each group of a convolution, with the rows encoded as `input`.
pub fn hessians(observations: &Observations, input: &InputEncoding) -> Result<Vec<Hessian>, Shortfall> {
    let problem @ LayerProblem { layout, inputs, .. } = observations.problem;
    let (width, groups, has_covariance) = (problem.width(), layout.groups(), !observations.is_too_wide());
    // A table that shares the weight must keep its meaning, so such a weight is not refitted.
    let refits = inputs.quantized.is_some() && !problem.is_tied() && has_covariance;
    let refitted = problem.weights.iter().filter(|_| refits);
    let floats: Vec<_> = refitted.map(|weight| weight.matrix.columns(0..weight.matrix.channels())).collect();
    let refitted: Vec<_> = floats.iter().map(|float| input.smoothed(float.view(), layout)).collect();
    let refitted_in = |group: usize| -> Vec<_> {
        refitted.iter().map(|all| all.slice(s![.., columns_of(group, groups, all.ncols())])).collect()
    };

    let mut moments: Vec<_> =
        (0..groups).map(|group| Moments::new(width, layout.taps(), has_covariance, &refitted_in(group))).collect();
    for places in observations.training.chunks(tuning::rows_per_update(observations.columns())) {
        let exact = observations.mapped(input.map.as_ref(), layout.gather(&inputs.float, places));
        let fed: CowArray<_, _> = match &inputs.quantized {
            Some(fed) => observations.encoded(input, layout.gather(fed, places)).into(),
            None if input.cast.is_some() => input.rounded(exact.clone()).into(),
            None => exact.view().into(),
        };
        each_group(&mut moments, |group, moments| {
            let columns = s![.., group * width..(group + 1) * width];
            moments.add(fed.slice(columns), exact.slice(columns), &refitted_in(group));
        });
    }
    if let Some(variance) = observations.lookup_variance {
        let factor = |channel: usize| input.map.as_ref().map_or(1.0, |map| map.scale[channel]);
        moments[0].add_variances((0..width).map(|channel| variance * factor(channel).powi(2)));
    }
    let factoring = Factoring {
        source: problem.source,
        is_centred: problem.steps.has(Refinement::Bias),
        group_sizes: problem.group_sizes().unwrap_or_default(),
        keeps_damped: problem.polishes(),
        sink: sink::first_row(observations, input),
    };
    let factor = |(group, moments): (usize, Moments)| moments.factor(&refitted_in(group), &factoring);
    moments.into_iter().enumerate().map(factor).collect::<Option<_>>().ok_or(Shortfall::Singular)
}

pub struct Factoring {
    pub source: Source,
    pub is_centred: bool,
    /// Powers of two. The rows of each such group stay together in the order.
    pub group_sizes: Vec<usize>,
    pub keeps_damped: bool,
    /// A row whose output is to stay all but exact.
    pub sink: Option<Array1<f32>>,
}

/// Sums over the rows as the quantized unit gets them (`fed`) and as the float one does (`exact`).
pub struct Moments {
    count: usize,
    /// The places in a convolution's window; 1 for a dot.
    taps: usize,
    /// Close to the mean, and subtracted beforehand so that the sums keep their precision.
    origin: Option<Array1<f32>>,
    fed_sum: Array1<f32>,
    exact_sum: Array1<f32>,
    squares: Squares,
    /// For each weight that is refitted to the float output: `fedᵀ (exact - fed) weight`.
    gradients: Vec<Array2<f32>>,
}

enum Squares {
    All(Array2<f32>),
    Diagonal(Array1<f32>),
}

/// Its rows are in the order of rising variance, and rounding starts from the last. So the most
/// important weights are rounded first, while the others can still make up for them.
pub struct Hessian {
    /// The original position of each row.
    pub order: Vec<usize>,
    /// `UᵀU` is the damped covariance, if that was gathered.
    pub upper: Option<Array2<f32>>,
    /// That product, if coordinate descent will need it.
    pub damped: Option<Array2<f32>>,
    /// In the original order, as the rest is.
    pub variances: Vec<f32>,
    pub fed_mean: Array1<f32>,
    pub exact_mean: Array1<f32>,
    gradients: Vec<Array2<f32>>,
}

impl Hessian {
    /// The way downhill for these `columns` of one weight. A grouped weight is never split, and gets
    /// the group's own.
    pub fn gradient(&self, weight: usize, columns: Range<usize>) -> Option<ArrayView2<'_, f32>> {
        let gradient = self.gradients.get(weight)?;
        Some(gradient.slice(s![.., columns.start..columns.end.min(gradient.ncols())]))
    }
}

impl Moments {
    pub fn new(width: usize, taps: usize, has_covariance: bool, refitted: &[ArrayView2<f32>]) -> Self {
        let squares = if has_covariance {
            Squares::All(Array2::zeros((width, width)))
        } else {
            Squares::Diagonal(Array1::zeros(width))
        };
        Self {
            count: 0,
            taps,
            origin: None,
            fed_sum: Array1::zeros(width),
            exact_sum: Array1::zeros(width),
            squares,
            gradients: refitted.iter().map(|weight| Array2::zeros(weight.dim())).collect(),
        }
    }

    pub fn add(&mut self, fed: ArrayView2<f32>, exact: ArrayView2<f32>, refitted: &[ArrayView2<f32>]) {
        let origin = &*self.origin.get_or_insert_with(|| column_sums(fed) / fed.nrows() as f32);
        let mut centred = Array2::zeros(fed.dim());
        for_each_band(centred.view_mut(), Axis(0), |first, mut band| {
            let rows = first..first + band.nrows();
            band.assign(&fed.slice(s![rows, ..]));
            band -= origin;
        });
        self.count += fed.nrows();
        self.fed_sum += &column_sums(centred.view());
        self.exact_sum += &(column_sums(exact) - origin * fed.nrows() as f32);
        match &mut self.squares {
            Squares::All(gram) => backend().add_to_hessian(gram.view_mut(), centred.view()),
            Squares::Diagonal(squares) => *squares += &centred.pow2().sum_axis(Axis(0)),
        }
        if refitted.is_empty() {
            return;
        }
        let lost = &exact - &fed;
        for (gradient, weight) in self.gradients.iter_mut().zip(refitted) {
            let lost_output = backend().product(lost.view(), weight.view(), Precision::Reduced);
            backend().add_product(gradient.view_mut(), centred.t(), lost_output.view(), Precision::Reduced);
        }
    }

    /// Gives each channel more variance, which is independent of the others'.
    fn add_variances(&mut self, variances: impl Iterator<Item = f32>) {
        let diagonal = match &mut self.squares {
            Squares::All(gram) => gram.diag_mut(),
            Squares::Diagonal(squares) => squares.view_mut(),
        };
        for (square, variance) in diagonal.into_iter().zip(variances) {
            *square += variance * self.count as f32;
        }
    }

    /// `None` if no amount of damping makes the covariance positive definite.
    pub fn factor(self, refitted: &[ArrayView2<f32>], factoring: &Factoring) -> Option<Hessian> {
        let Factoring { source, is_centred, keeps_damped, .. } = *factoring;
        let (count, width) = (self.count as f32, self.fed_sum.len());
        let (offset, origin) = (&self.fed_sum / count, self.origin?);
        let (diagonal, gram) = match self.squares {
            Squares::All(gram) => (gram.diag().to_owned(), Some(gram)),
            Squares::Diagonal(squares) => (squares, None),
        };
        let (fed_mean, exact_mean) = (&origin + &offset, &origin + &self.exact_sum / count);
        let mean = if is_centred { Array1::zeros(width) } else { fed_mean.clone() };
        let mut variances: Vec<_> =
            (0..width).map(|row| (diagonal[row] / count - offset[row].powi(2)).max(0.0) + mean[row].powi(2)).collect();
        let mut order: Vec<_> = (0..width).collect();
        order.sort_by(|&a, &b| variances[a].total_cmp(&variances[b]));
        let floor = tuning::damping_floor(variances[order[width / 2]], variances[order[width - 1]], source);
        if source == Source::Features {
            let floor = variances[order[width / 2]] * tuning::LEAST_FEATURE_VARIANCE;
            for variance in &mut variances {
                *variance = variance.max(floor);
            }
        }
        // It is no estimate from scarce rows, so it is not damped.
        let weighted = |row: &Array1<f32>| (row - &fed_mean + &mean) * tuning::SINK_WEIGHT.sqrt();
        let sink = factoring.sink.as_ref().map_or_else(|| Array1::zeros(width), weighted);
        let importance: Vec<_> = variances.iter().zip(&sink).map(|(variance, sink)| variance + sink * sink).collect();
        if factoring.sink.is_some() {
            order.sort_by(|&a, &b| importance[a].total_cmp(&importance[b]));
        }
        keep_groups_together(&mut order, &importance, &factoring.group_sizes);
        let mut upper = None;
        if let Some(mut covariance) = gram {
            update_upper_rows(&mut covariance, |row, mut values| {
                let (own_offset, own_mean) = (offset[row], mean[row]);
                azip!((value in &mut values, offset in offset.slice(s![row..]), mean in mean.slice(s![row..])) {
                    *value = *value / count - own_offset * offset + own_mean * mean;
                });
            });
            let kronecker = Kronecker::fitted_to(covariance.view(), &variances, self.taps);
            update_upper_rows(&mut covariance, |row, mut values| {
                if let Some(kronecker) = &kronecker {
                    kronecker.blend_into(row, values.view_mut(), tuning::kronecker_share(width, count));
                }
                values.scaled_add(sink[row], &sink.slice(s![row..]));
            });
            mirror(covariance.view_mut());
            let damping = tuning::damping(width, count, source);
            let diagonal = |row: usize, raise: f32| importance[row] + raise * damping * (variances[row] + floor);
            upper = Some(damped_factor(covariance.view(), diagonal, &order)?);
        }

        let lost_mean = (&self.exact_sum - &self.fed_sum).insert_axis(Axis(0)) / count;
        let about_mean = |(gradient, weight): (Array2<f32>, &ArrayView2<f32>)| {
            let lost_output = product(lost_mean.view(), weight.view());
            gradient / count - product(offset.view().insert_axis(Axis(1)), lost_output.view())
        };
        Some(Hessian {
            gradients: self.gradients.into_iter().zip(refitted).map(about_mean).collect(),
            damped: upper.as_ref().filter(|_| keeps_damped).map(|upper| product(upper.t(), upper.view())),
            order,
            upper,
            variances,
            fed_mean,
            exact_mean,
        })
    }
}

/// `update` gets each row's number, and its part from the diagonal on.
fn update_upper_rows(matrix: &mut Array2<f32>, update: impl Fn(usize, ArrayViewMut1<f32>) + Sync) {
    for_each_band(matrix.view_mut(), Axis(0), |first, mut band| {
        (first..).zip(band.outer_iter_mut()).for_each(|(row, values)| update(row, values.slice_move(s![row..])));
    });
}

/// Puts the groups in the order of their summed variances. Within one, the rows keep theirs.
fn keep_groups_together(order: &mut [usize], variances: &[f32], group_sizes: &[usize]) {
    for size in std::collections::BTreeSet::from_iter(group_sizes) {
        let sums: Vec<f32> = variances.chunks(*size).map(|group| group.iter().sum()).collect();
        order.sort_by(|a, b| sums[a / size].total_cmp(&sums[b / size]).then((a / size).cmp(&(b / size))));
    }
}

/// The Cholesky factor of a covariance, with its channels in `order`. `diagonal` takes a multiple of the damping.
fn damped_factor(
    covariance: ArrayView2<f32>,
    diagonal: impl Fn(usize, f32) -> f32 + Sync,
    order: &[usize],
) -> Option<Array2<f32>> {
    let width = order.len();
    for raise in tuning::DAMPING_RAISES {
        let mut damped = Array2::zeros((width, width));
        update_upper_rows(&mut damped, |position, mut values| {
            let original = covariance.row(order[position]);
            azip!((value in &mut values, &column in &order[position..]) *value = original[column]);
            values[0] = diagonal(order[position], raise);
        });
        if let Some(upper) = backend().cholesky(damped) {
            return Some(upper);
        }
    }
    None
}
