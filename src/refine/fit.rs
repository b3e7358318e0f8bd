//! Fits the units that read one activation: smoothing, range, rounding and bias, in that order.
//! Each step is kept only if it lowers the error on rows that the moments leave out. Ranges must
//! see every row, so they are charged for the outliers that new samples are likely to bring.

use std::sync::Arc;

use ndarray::{Array1, Array2, ArrayView2, Axis, CowArray, Ix2, concatenate, s};

use super::channels::{Channels, rounding};
use super::check::{Candidate, Check};
use super::grouped::{columns_of, each_group, grouped_product};
use super::linear::{product, squared_error};
use super::member::Member;
use super::moments::{Factored, Moments};
use super::rounding::round;
use super::rows::{Place, Reading};
use super::smoothing::{Smoother, Smoothing, divided};
use super::steps::{Refinement, Refinements};
use super::streams::Inputs;
use crate::encode::{self, Cast, Encoding, Stored};
use crate::solve::{QuantizedMatrix, Range};
use crate::units::ChannelMap;

/// Why a unit keeps what `--effort quick` gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shortfall {
    Nested,
    Shared,
    Unusual,
    TooFewRows,
    NotFinite,
    Singular,
    TooWide,
}

impl Shortfall {
    pub fn text(self) -> &'static str {
        match self {
            Self::Nested => "as inside every loop or branch",
            Self::Shared => "so that the weight they share is stored once",
            Self::Unusual => "since the unit is not one matrix times one float input",
            Self::TooFewRows => "since there are too few samples to do better",
            Self::NotFinite => "since the input holds values that are not finite",
            Self::Singular => "since the input's covariance is singular",
            Self::TooWide => "since the input is too wide to learn its covariance from these samples",
        }
    }
}

/// What happens to the activation on its way into the units.
#[derive(Clone)]
struct Intake {
    map: Option<ChannelMap>,
    cast: Option<Cast>,
}

/// An encoding for each member, or none at all, and why their rounding is not compensated.
pub fn fit(
    reading: &Reading,
    members: &[Member],
    inputs: &Inputs,
    steps: Refinements,
) -> (Vec<Encoding>, Option<Shortfall>) {
    let fit = |fitter: Fitter| {
        let is_too_wide = steps.has(Refinement::Rounding) && !fitter.learns_covariance();
        Ok((fitter.fit()?, is_too_wide.then_some(Shortfall::TooWide)))
    };
    Fitter::new(reading, members, inputs, steps).and_then(fit).unwrap_or_else(|shortfall| (Vec::new(), Some(shortfall)))
}

struct Fitter<'a> {
    reading: &'a Reading,
    members: &'a [Member<'a>],
    inputs: &'a Inputs,
    steps: Refinements,
    channels: Channels,
    /// The channel of each column of a row.
    columns: Vec<usize>,
    training: Vec<Place>,
    /// The rows set aside, as the quantized network gives them.
    aside: Array2<f32>,
    /// The same in the float network, if that differs.
    exact_aside: Option<Array2<f32>>,
}

impl<'a> Fitter<'a> {
    fn new(
        reading: &'a Reading,
        members: &'a [Member<'a>],
        inputs: &'a Inputs,
        steps: Refinements,
    ) -> Result<Self, Shortfall> {
        const LEAST_ROWS: usize = 14;
        let (width, groups) = (members[0].weights.view().nrows(), reading.groups());
        let weights: usize = members.iter().map(|member| member.weights.view().len()).sum();
        let [training, aside] = if groups > 1 {
            [(8 * width).clamp(2048, 8192), 512]
        } else {
            [(6 * width).clamp(4096, 8192), ((1 << 30) / weights).clamp(256, 1024)]
        };
        // Aiming at the float output fits twice as much to the same rows.
        let training = if inputs.quantized.is_some() { 3 * training } else { training };
        let [training, aside] = reading.choose_rows(&inputs.float, [training, aside]);
        let is_aligned = inputs.float.iter().zip(inputs.fed()).all(|(exact, fed)| exact.shape() == fed.shape());
        if training.len() < LEAST_ROWS || aside.is_empty() || !is_aligned {
            return Err(Shortfall::TooFewRows);
        }
        if members[0].quick.cast(reading.side).is_some_and(|cast| cast.axis.is_some()) {
            return Err(Shortfall::Unusual);
        }
        let channels = Channels::of(inputs.fed(), &reading.axes).ok_or(Shortfall::NotFinite)?;
        let exact = reading.gather(&inputs.float, &aside);
        let (aside, exact_aside) = match &inputs.quantized {
            Some(fed) => (reading.gather(fed, &aside), Some(exact)),
            None => (exact, None),
        };
        let columns =
            (0..groups * width).map(|column| reading.channel(column / width, column % width, width)).collect();
        Ok(Self { reading, members, inputs, steps, channels, columns, training, aside, exact_aside })
    }

    fn fit(&self) -> Result<Vec<Encoding>, Shortfall> {
        let quick = Intake { map: None, cast: self.members[0].quick.cast(self.reading.side).cloned() };
        let may_move = self.steps.has(Refinement::Smoothing) || self.steps.has(Refinement::Ranges);
        let intake = if may_move { self.choose_intake(&quick) } else { quick.clone() };
        let moments = self.moments(&intake)?;
        let covariance = |group: &Factored| {
            group.upper.as_ref().filter(|_| self.is_polished()).map(|upper| product(upper.t(), upper.view()))
        };
        let covariances: Vec<_> = moments.iter().map(covariance).collect();
        let (fed, quick_fed) = (self.fed(&intake, self.aside.clone()), self.fed(&quick, self.aside.clone()));
        let exact = self.exact_aside.as_ref().unwrap_or(&self.aside);

        let fit_member = |(number, member): (usize, &Member)| {
            let mut matrix = QuantizedMatrix::clone(member.nearest);
            let (mut shifts, mut error, mut quick_error) = (Vec::new(), 0.0, 0.0);
            for columns in member.slabs(self.reading.groups()) {
                let float = member.weights.view().slice_move(s![.., columns.clone()]);
                let (weights, target) = (self.smoothed(&intake, float), grouped_product(exact.view(), float));
                let check = Check {
                    fed: fed.view(),
                    target: target.view(),
                    moments: &moments,
                    pulls: moments.iter().filter_map(|group| group.pull(number, columns.clone())).collect(),
                    weights: weights.view(),
                    offset: self.offset(&intake, weights.view()),
                    corrects_bias: self.steps.has(Refinement::Bias),
                };
                let mut candidate = self.round(member, member.bias_of(columns.clone()), &intake, &check, &covariances);
                if self.steps.has(Refinement::Spread) && !member.setting.has_fixed_scales() && !self.is_tied() {
                    check.restore_spread(&mut candidate);
                }
                let nearest = member.nearest.columns(columns.clone()).dequantized();
                quick_error += squared_error(&(grouped_product(quick_fed.view(), nearest.view()) - &target));
                error += candidate.error;
                shifts.extend(candidate.correction);
                matrix.set_columns(columns, &candidate.matrix);
            }
            let correction = ChannelMap::shifting(member.unit.result_channels(member.side), shifts);
            if error >= quick_error || error.is_nan() || !correction.fits(&member.unit.result_type) {
                return member.quick.clone();
            }
            let mut encoding =
                Encoding { correction: Some(correction).filter(ChannelMap::has_shift), ..member.quick.clone() };
            encoding.operands[member.side] = Stored::Weight(Arc::new(matrix));
            encoding.operands[self.reading.side] = intake.cast.clone().map_or(Stored::AsItIs, Stored::Activation);
            encoding.smoothing[self.reading.side].clone_from(&intake.map);
            encoding
        };
        Ok(self.members.iter().enumerate().map(fit_member).collect())
    }

    /// A covariance takes the square of the width in memory, which few rows do not repay.
    fn learns_covariance(&self) -> bool {
        self.members[0].weights.view().nrows() <= (4 * self.training.len()).clamp(5120, 16384)
    }

    fn is_aimed(&self) -> bool {
        self.inputs.quantized.is_some()
    }

    fn is_tied(&self) -> bool {
        self.members.iter().any(|member| member.unit.is_tied)
    }

    fn is_polished(&self) -> bool {
        self.is_aimed() && self.steps.has(Refinement::Rounding) && self.steps.has(Refinement::Polish)
    }

    /// The best of: the quick range, the range by output error, and that with smoothing.
    fn choose_intake(&self, quick: &Intake) -> Intake {
        let format = quick.cast.as_ref().map(|cast| cast.format);
        let weights: Vec<_> =
            self.members.iter().map(|member| (member.weights.view(), member.setting.format)).collect();
        let smoother = Smoother::new(self.reading, &self.channels, format, &weights);
        let identity = smoother.identity();
        let best = self
            .steps
            .has(Refinement::Smoothing)
            .then(|| smoother.best(&identity, self.is_tied()))
            .flatten()
            .filter(|best| best.map.fits(&self.members[0].unit.operands[self.reading.side].ty));
        let Some(Cast { format, ranges, .. }) = &quick.cast else {
            return Intake { map: best.map(|best| best.map), cast: None };
        };
        let range_for = |smoothing: &Smoothing| {
            if !self.steps.has(Refinement::Ranges) {
                return self.channels.extremes(&smoothing.map).rounded();
            }
            self.channels.best_range(
                self.inputs.fed(),
                &smoothing.map,
                &smoothing.outliers,
                &smoother.importance,
                *format,
            )
        };
        let scored = |(smoothing, range): (&Smoothing, Range)| {
            let map = Some(smoothing.map.clone()).filter(|map| *map != identity.map);
            let intake = Intake { map, cast: Some(Cast::per_tensor(*format, range)) };
            let lost = self.mapped(Some(&smoothing.map.inverse()), self.fed(&intake, self.aside.clone())) - &self.aside;
            let measured: f64 =
                weights.iter().map(|(weights, _)| squared_error(&grouped_product(lost.view(), weights.view()))).sum();
            let unseen = smoothing.outliers.clipping_error(range) / f64::from(self.channels.count);
            (measured / lost.nrows() as f64 + unseen + smoothing.weight_noise, intake)
        };
        let candidates = [(&identity, ranges[0])]
            .into_iter()
            .chain([&identity].into_iter().chain(&best).map(|smoothing| (smoothing, range_for(smoothing))));
        candidates.map(scored).min_by(|a, b| a.0.total_cmp(&b.0)).map_or_else(|| quick.clone(), |(_, intake)| intake)
    }

    fn mapped(&self, map: Option<&ChannelMap>, mut rows: Array2<f32>) -> Array2<f32> {
        if let Some(map) = map {
            let [scale, shift] = [&map.scale, &map.shift]
                .map(|numbers| self.columns.iter().map(|&channel| numbers[channel]).collect::<Array1<f32>>());
            rows.zip_mut_with(&scale, |value, scale| *value *= scale);
            rows += &shift;
        }
        rows
    }

    fn smoothed<'w>(&self, intake: &Intake, weights: ArrayView2<'w, f32>) -> CowArray<'w, f32, Ix2> {
        intake.map.as_ref().map_or(weights.into(), |map| divided(weights, self.reading, &map.scale).into())
    }

    /// `rows` as the contraction sees them.
    fn fed(&self, intake: &Intake, rows: Array2<f32>) -> Array2<f32> {
        let mut rows = self.mapped(intake.map.as_ref(), rows);
        if let Some(cast) = &intake.cast {
            rows.mapv_inplace(rounding(cast.format, cast.ranges[0]));
        }
        rows
    }

    /// What the shift of the input adds to each output channel.
    fn offset(&self, intake: &Intake, weights: ArrayView2<f32>) -> Array1<f32> {
        let shift = self.mapped(intake.map.as_ref(), Array2::zeros((1, self.columns.len())));
        grouped_product(shift.view(), weights).remove_axis(Axis(0))
    }

    /// For each group.
    fn moments(&self, intake: &Intake) -> Result<Vec<Factored>, Shortfall> {
        const VALUES_AT_ONCE: usize = 2 << 20;
        let (groups, width) = (self.reading.groups(), self.members[0].weights.view().nrows());
        // A table that shares the weight must keep its meaning.
        let is_aimed = self.is_aimed() && !self.is_tied() && self.learns_covariance();
        let members = self.members.iter().filter(|_| is_aimed);
        let weights: Vec<_> = members.map(|member| self.smoothed(intake, member.weights.view())).collect();
        let aimed = |group: usize| {
            weights.iter().map(|all| all.slice(s![.., columns_of(group, groups, all.ncols())])).collect::<Vec<_>>()
        };
        let mut all: Vec<_> =
            (0..groups).map(|group| Moments::new(width, self.learns_covariance(), &aimed(group))).collect();
        for places in self.training.chunks((VALUES_AT_ONCE / self.columns.len()).max(256)) {
            let exact = self.reading.gather(&self.inputs.float, places);
            let fed = self.fed(
                intake,
                self.inputs.quantized.as_ref().map_or_else(|| exact.clone(), |fed| self.reading.gather(fed, places)),
            );
            let exact = self.mapped(intake.map.as_ref(), exact);
            each_group(&mut all, |group, moments| {
                let part = s![.., group * width..(group + 1) * width];
                moments.add(fed.slice(part), exact.slice(part), &aimed(group));
            });
        }
        all.into_iter()
            .enumerate()
            .map(|(group, moments)| moments.factor(&aimed(group)).ok_or(Shortfall::Singular))
            .collect()
    }

    /// The best of nearest, compensated and polished rounding.
    fn round(
        &self,
        member: &Member,
        bias: &[f64],
        intake: &Intake,
        check: &Check,
        covariances: &[Option<Array2<f32>>],
    ) -> Candidate {
        let aimed = check.aimed_weights();
        let weights = aimed.as_ref().map_or(check.weights, |aimed| aimed.view());
        let moments = check.moments;
        let importance = (moments.len() == 1).then(|| &moments[0].variances[..]);
        let bias: Vec<_> = bias.iter().zip(&check.offset).map(|(bias, &offset)| bias - f64::from(offset)).collect();
        let grid = encode::weight_grid(
            weights,
            &member.setting,
            importance,
            &bias,
            intake.cast.as_ref().map(|cast| cast.ty().scales[0]),
        );
        let compensated = |is_polished: bool| {
            let mut parts = Vec::new();
            for (group, (own, covariance)) in moments.iter().zip(covariances).enumerate() {
                let columns = columns_of(group, moments.len(), weights.ncols());
                let covariance = covariance.as_ref().filter(|_| is_polished);
                parts.extend(round(weights, columns, &grid, &own.order, own.upper.as_ref()?, covariance));
            }
            let codes = concatenate(Axis(1), &parts.iter().map(|part| part.view()).collect::<Vec<_>>())
                .expect("every part has all rows");
            Some(QuantizedMatrix { grid: grid.clone(), codes: codes.as_standard_layout().into_owned() })
        };
        let others = self
            .steps
            .has(Refinement::Rounding)
            .then_some(false)
            .into_iter()
            .chain(self.is_polished().then_some(true))
            .filter_map(|is_polished| Some(check.score(compensated(is_polished)?)));
        others.fold(check.score(grid.clone().round_to_nearest(weights)), |best, other| {
            if other.error < best.error { other } else { best }
        })
    }
}
