//! Fits the units that read one activation: smoothing, range, rounding and bias, in that order.
//! Each step is kept only if it lowers the error on rows that the moments leave out. Ranges must
//! see every row, so they are charged for the outliers that new samples are likely to bring.

use std::sync::Arc;

use ndarray::{Array1, Array2, ArrayView2, Axis, concatenate, s};

use super::channels::{Channels, rounding};
use super::check::{Candidate, Check};
use super::grouped::{columns_of, each_group, grouped_product};
use super::linear::{product, squared_error};
use super::moments::{Factored, Moments};
use super::rounding::round;
use super::rows::{Place, Reading};
use super::smoothing::{Smoother, Smoothing, divided};
use super::steps::{Refinement, Refinements};
use super::streams::Inputs;
use crate::encode::{self, Cast, Encoding, Stored};
use crate::error::{Result, error};
use crate::solve::{QuantizedMatrix, Range};
use crate::spec::WeightSetting;
use crate::units::{ChannelMap, Constants, Unit, WeightMatrix};

/// Why a unit keeps what `--effort quick` gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shortfall {
    Nested,
    Shared,
    Unusual,
    TooFewRows,
    NotFinite,
    Singular,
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
        }
    }
}

pub struct Member<'a> {
    unit: &'a Unit,
    /// What `--effort quick` chose.
    quick: &'a Encoding,
    nearest: &'a Arc<QuantizedMatrix>,
    setting: WeightSetting,
    side: usize,
    weights: WeightMatrix,
    bias: Vec<f64>,
}

impl<'a> Member<'a> {
    pub fn new(constants: &Constants, unit: &'a Unit, quick: &'a Encoding, bias: Vec<f64>) -> Result<Self> {
        match (unit.weight().map(|(side, weight)| (side, weight, &quick.operands[side])), quick.setting.weights) {
            (Some((side, weight, Stored::Weight(nearest))), Some(setting)) => {
                Ok(Self { unit, quick, nearest, setting, side, weights: weight.load(constants)?, bias })
            }
            _ => Err(error!("{} has no quantized weight to refine", unit.name)),
        }
    }
}

/// What happens to the activation on its way into the units.
#[derive(Clone)]
struct Intake {
    map: Option<ChannelMap>,
    cast: Option<Cast>,
}

pub fn fit(
    reading: &Reading,
    members: &[Member],
    inputs: &Inputs,
    steps: Refinements,
) -> Vec<Result<Encoding, Shortfall>> {
    match Fitter::new(reading, members, inputs, steps).and_then(|fitter| fitter.fit()) {
        Ok(encodings) => encodings.into_iter().map(Ok).collect(),
        Err(shortfall) => vec![Err(shortfall); members.len()],
    }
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
    /// What each float unit gives for them.
    targets: Vec<Array2<f32>>,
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
        let targets = members.iter().map(|member| grouped_product(exact.view(), member.weights.view())).collect();
        let aside = inputs.quantized.as_ref().map_or(exact, |fed| reading.gather(fed, &aside));
        let columns =
            (0..groups * width).map(|column| reading.channel(column / width, column % width, width)).collect();
        Ok(Self { reading, members, inputs, steps, channels, columns, training, aside, targets })
    }

    fn fit(&self) -> Result<Vec<Encoding>, Shortfall> {
        let quick = Intake { map: None, cast: self.members[0].quick.cast(self.reading.side).cloned() };
        let may_move = self.steps.has(Refinement::Smoothing) || self.steps.has(Refinement::Ranges);
        let intake = if may_move { self.choose_intake(&quick) } else { quick.clone() };
        let smoothed: Vec<_> = self
            .members
            .iter()
            .map(|member| intake.map.as_ref().map(|map| divided(member.weights.view(), self.reading, &map.scale)))
            .collect();
        let weights: Vec<_> = self
            .members
            .iter()
            .zip(&smoothed)
            .map(|(member, smoothed)| smoothed.as_ref().map_or(member.weights.view(), |own| own.view()))
            .collect();
        let moments = self.moments(&intake, &weights)?;
        let covariances: Vec<_> = moments
            .iter()
            .map(|group| self.is_polished().then(|| product(group.upper.t(), group.upper.view())))
            .collect();
        let (fed, quick_fed) = (self.fed(&intake, self.aside.clone()), self.fed(&quick, self.aside.clone()));

        let fit_member = |(number, member): (usize, &Member)| {
            let check = Check {
                fed: fed.view(),
                target: self.targets[number].view(),
                moments: &moments,
                weights: weights[number],
                offset: self.offset(&intake, weights[number]),
                corrects_bias: self.steps.has(Refinement::Bias),
            };
            let mut candidate = self.round(member, number, &intake, &check, &covariances);
            if self.steps.has(Refinement::Spread) && !member.setting.has_fixed_scales() && !self.is_tied() {
                check.restore_spread(&mut candidate);
            }
            let quick_error =
                squared_error(&(grouped_product(quick_fed.view(), member.nearest.dequantized().view()) - check.target));
            let correction =
                ChannelMap::shifting(member.unit.result_channels(member.side), candidate.correction.to_vec());
            if candidate.error >= quick_error || candidate.error.is_nan() || !correction.fits(&member.unit.result_type)
            {
                return member.quick.clone();
            }
            let mut encoding =
                Encoding { correction: Some(correction).filter(ChannelMap::has_shift), ..member.quick.clone() };
            encoding.operands[member.side] = Stored::Weight(Arc::new(candidate.matrix));
            encoding.operands[self.reading.side] = intake.cast.clone().map_or(Stored::AsItIs, Stored::Activation);
            encoding.smoothing[self.reading.side].clone_from(&intake.map);
            encoding
        };
        Ok(self.members.iter().enumerate().map(fit_member).collect())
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
        let scheme = quick.cast.as_ref().map(|cast| cast.scheme);
        let weights: Vec<_> =
            self.members.iter().map(|member| (member.weights.view(), member.setting.scheme)).collect();
        let smoother = Smoother::new(self.reading, &self.channels, scheme, &weights);
        let identity = smoother.identity();
        let best = self
            .steps
            .has(Refinement::Smoothing)
            .then(|| smoother.best(&identity, self.is_tied()))
            .flatten()
            .filter(|best| best.map.fits(&self.members[0].unit.operands[self.reading.side].ty));
        let Some(Cast { scheme, ranges, .. }) = &quick.cast else {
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
                *scheme,
            )
        };
        let scored = |(smoothing, range): (&Smoothing, Range)| {
            let map = Some(smoothing.map.clone()).filter(|map| *map != identity.map);
            let intake = Intake { map, cast: Some(Cast::per_tensor(*scheme, range)) };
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

    /// `rows` as the contraction sees them.
    fn fed(&self, intake: &Intake, rows: Array2<f32>) -> Array2<f32> {
        let mut rows = self.mapped(intake.map.as_ref(), rows);
        if let Some(cast) = &intake.cast {
            rows.mapv_inplace(rounding(cast.scheme, cast.ranges[0]));
        }
        rows
    }

    /// What the shift of the input adds to each output channel.
    fn offset(&self, intake: &Intake, weights: ArrayView2<f32>) -> Array1<f32> {
        let shift = self.mapped(intake.map.as_ref(), Array2::zeros((1, self.columns.len())));
        grouped_product(shift.view(), weights).remove_axis(Axis(0))
    }

    /// For each group.
    fn moments(&self, intake: &Intake, weights: &[ArrayView2<f32>]) -> Result<Vec<Factored>, Shortfall> {
        const VALUES_AT_ONCE: usize = 2 << 20;
        let (groups, width) = (self.reading.groups(), weights[0].nrows());
        // A table that shares the weight must keep its meaning.
        let is_aimed = self.is_aimed() && !self.is_tied();
        let aimed = |group: usize| {
            weights
                .iter()
                .filter(|_| is_aimed)
                .map(|all| all.slice(s![.., columns_of(group, groups, all.ncols())]))
                .collect::<Vec<_>>()
        };
        let mut all: Vec<_> = (0..groups).map(|group| Moments::new(width, &aimed(group))).collect();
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
        number: usize,
        intake: &Intake,
        check: &Check,
        covariances: &[Option<Array2<f32>>],
    ) -> Candidate {
        let aimed = check.aimed_weights(number);
        let weights = aimed.as_ref().map_or(check.weights, |aimed| aimed.view());
        let moments = check.moments;
        let importance = (moments.len() == 1).then(|| &moments[0].variances[..]);
        let bias: Vec<_> =
            member.bias.iter().zip(&check.offset).map(|(bias, &offset)| bias - f64::from(offset)).collect();
        let grid = encode::weight_grid(
            weights,
            &member.setting,
            importance,
            &bias,
            intake.cast.as_ref().map(|cast| cast.ty().scales[0]),
        );
        let compensated = |is_polished: bool| {
            let group = |group: usize| {
                round(
                    weights,
                    columns_of(group, moments.len(), weights.ncols()),
                    &grid,
                    &moments[group],
                    covariances[group].as_ref().filter(|_| is_polished),
                )
            };
            let parts: Vec<_> = (0..moments.len()).flat_map(group).collect();
            let codes = concatenate(Axis(1), &parts.iter().map(|part| part.view()).collect::<Vec<_>>())
                .expect("every part has all rows");
            QuantizedMatrix { grid: grid.clone(), codes: codes.as_standard_layout().into_owned() }
        };
        let others = self
            .steps
            .has(Refinement::Rounding)
            .then_some(false)
            .into_iter()
            .chain(self.is_polished().then_some(true))
            .map(|is_polished| check.score(compensated(is_polished)));
        others.fold(check.score(grid.clone().round_to_nearest(weights)), |best, other| {
            if other.error < best.error { other } else { best }
        })
    }
}
