//! Automatic mixed precision: raises the cheapest units from the preset until a goal holds, or fills a size.
//!
//! For the first, the model is quantized once per rung of a ladder of presets. Any mix of rungs can then be tried
//! by putting single units into the float model, and only the chosen mix is quantized for real.

mod bench;
mod goal;
mod groups;
mod ladder;
mod moves;
mod size;
mod split;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use goal::{Goal, Size};

use crate::choice::Choice;
use crate::data::Dataset;
use crate::error::{Result, error};
use crate::flag::{EMIT_STATS, PRESET, TARGET_IREE, TARGET_XLA};
use crate::model::units::IntegerScope;
use crate::options::spec::{Effort, Flags, Numbers, Rotate, Settings, Spec};
use crate::pipeline::{Job, Measured, Outcome};
use crate::report::{CurvePoint, Report, SearchReport, sqnr_of};
use crate::rewrite::recipe::Decision;
use crate::targets::{Container, Product};
use crate::transform::{CalibrationData, Network};
use crate::wording::count;
use bench::Bench;
use ladder::Ladder;
use moves::Path;
use split::Split;

/// How often a miss on the confirming samples leads to another try. The last raises every unit.
const MOST_TRIES: usize = 4;

pub struct SearchResult {
    pub is_met: bool,
    pub verdict: String,
    pub report: SearchReport,
    /// On disk, if that is what the goal is about.
    pub weight_bytes: Option<u64>,
}

/// What a search is asked for.
#[derive(Clone, Copy)]
pub struct SearchRequest<'a> {
    pub spec: &'a Spec,
    pub flags: &'a Flags,
    pub goal: Goal,
    pub evaluation: Option<&'a Dataset>,
    /// A size is about the file that holds the weights.
    pub container: Container,
}

pub fn search(job: &Job, network: Network, request: SearchRequest) -> Result<(Outcome, SearchResult)> {
    let split = Split::new(request.goal, job.calibration.samples, request.evaluation)?;
    let start = request.spec.resolve(request.flags, &network.units)?;
    check(job, &start, request.goal)?;
    // Every trial takes its ranges from one calibration, unless it changes the channels and so their ranges.
    let may_equalize = job.scope != IntegerScope::Units && start.effort != Some(Effort::Quick);
    let has_ranges = start.units.iter().any(|setting| setting.activations.is_some() && !setting.is_dynamic());
    let shares_ranges = has_ranges && !may_equalize && start.rotate != Rotate::RunTime;
    let calibration = job.calibration.samples.filter(|_| shares_ranges && job.calibration.statistics.is_none());
    let measured = calibration.map(|samples| network.clone().calibrate(samples, job.progress)).transpose()?;
    let statistics = measured.as_ref().or(job.calibration.statistics);
    let job = Job { calibration: CalibrationData { statistics, ..job.calibration }, ..*job };
    match request.goal {
        Goal::Size(limit) => size::search(&job, network, request, limit, &split),
        Goal::Sqnr(_) | Goal::Drop(_) => climb(job, network, request, &split),
    }
}

fn check(job: &Job, start: &Settings, goal: Goal) -> Result<()> {
    if job.target.constraints().product == Product::Ranges {
        return Err(error!("a search needs a quantized form").help(format!("leave out {EMIT_STATS}")));
    }
    if start.default.is_float() {
        return Err(
            error!("there is nothing to raise from a float preset").help(format!("choose a {PRESET} to start from"))
        );
    }
    if matches!(goal, Goal::Size(_)) && job.target.constraints().widens_weights {
        return Err(error!("the fused form stores narrow weights in 8 bits, so it cannot keep {goal}")
            .help(format!("use the default form, {TARGET_XLA}, {TARGET_IREE} or a .tflite file")));
    }
    if matches!(goal, Goal::Size(_)) && start.default.numbers() != Numbers::Int {
        return Err(error!("{} has one size, so it cannot be fitted to {goal}", start.default.numbers().name())
            .help(format!("leave out {PRESET}, or give one of integers")));
    }
    Ok(())
}

/// Raises the cheapest units from the preset until the goal holds.
fn climb(job: Job, network: Network, request: SearchRequest, split: &Split) -> Result<(Outcome, SearchResult)> {
    let ladder = Ladder::new(request.spec, request.flags, &network.units, job.target)?;
    let trial = job.fitted_on(split.fitting.as_ref());
    let float = network.clone().fully_folded()?;
    let mut bench = Bench::new(&float, &split.searching)?;
    quantize_rungs(&mut bench, &trial, &float, &ladder)?;
    let path = Path::new(&float.units, &ladder, &bench.effects(&ladder, job.progress)?);
    let predicted = |length| point(&path, length, sqnr_of(path.predicted_noise(length)), false);
    let curve = (0..=path.len()).map(predicted).collect();

    let mut search = Search { job, trial, network, ladder, split, bench, goal: request.goal, path, curve };
    let length = search.shortest_mix()?;
    search.confirm_from(length)
}

fn quantize_rungs(bench: &mut Bench, trial: &Job, float: &Network, ladder: &Ladder) -> Result<()> {
    let has_bytes = |settings: &Settings| settings.default.weights.is_none_or(|weights| weights.format.bits() == 8);
    for (rung, settings) in ladder.rungs.iter().enumerate() {
        let mut units = settings.units.iter().zip(&ladder.pinned);
        if rung > 0 && units.all(|(setting, &is_pinned)| is_pinned || setting.is_float()) {
            bench.add_rung(float, None)?;
            continue;
        }
        // Above the first rung of 8-bit weights, the noise is too little for its fitting to matter.
        let is_fitted = rung < 2 || !has_bytes(&ladder.rungs[rung - 1]);
        let effort = if is_fitted { settings.effort } else { Some(Effort::Quick) };
        let outcome = quantize_trial(trial, float, Settings { effort, ..settings.clone() })?;
        bench.add_rung(float, Some(&outcome.neutral))?;
    }
    Ok(())
}

fn quantize_trial(trial: &Job, float: &Network, settings: Settings) -> Result<Outcome> {
    let outcome = trial.quantize_once(float.clone(), settings)?;
    if outcome.recipe.decisions.iter().any(|decision| matches!(decision, Decision::Kept)) {
        let error = error!("the search cannot raise units that the input has quantized already");
        return Err(error.help("start from the float model"));
    }
    Ok(outcome)
}

/// A mix is known by its length: the number of the path's moves that lead to it.
struct Search<'a> {
    job: Job<'a>,
    /// The same, fitted without the samples that judge it.
    trial: Job<'a>,
    network: Network,
    ladder: Ladder,
    split: &'a Split,
    bench: Bench,
    goal: Goal,
    path: Path,
    curve: Vec<CurvePoint>,
}

impl Search<'_> {
    /// The bench sees single calls, and so no error that a state carries on.
    fn can_try_mixes(&self) -> bool {
        self.bench.sees_every_unit() && self.split.searching.calling().is_none()
    }

    fn shortest_mix(&mut self) -> Result<usize> {
        let length = self.bisect(0..self.path.len())?;
        if length <= 1 || length == self.path.len() || !self.can_try_mixes() {
            return Ok(length);
        }
        // The last move may overshoot, and so make some before it needless.
        self.path.sort_by_gain(length);
        self.bisect(1..length)
    }

    /// The first of the `doubtful` lengths at which the goal holds, or their end.
    fn bisect(&mut self, mut doubtful: Range<usize>) -> Result<usize> {
        while !doubtful.is_empty() {
            let middle = doubtful.start.midpoint(doubtful.end);
            let (rungs, samples) = (self.path.rungs(middle), &self.split.searching);
            let report = if self.can_try_mixes() {
                self.bench.try_mix(&rungs, samples, self.job.progress)?
            } else {
                self.quantize(&self.trial, &rungs, samples)?.1
            };
            self.curve.push(point(&self.path, middle, report.sqnr_db(), true));
            if self.goal.holds_with_margin(&report) {
                doubtful.end = middle;
            } else {
                doubtful.start = middle + 1;
            }
        }
        Ok(doubtful.end)
    }

    /// Quantizes the mix of `length` for real, and longer ones while the goal is missed.
    fn confirm_from(mut self, mut length: usize) -> Result<(Outcome, SearchResult)> {
        let mut tries = 1;
        loop {
            let (outcome, report) = self.confirm(&self.path.rungs(length))?;
            let (is_met, verdict) = self.goal.judge(&report);
            self.curve.push(point(&self.path, length, report.sqnr_db(), true));
            if is_met || length == self.path.len() {
                let verdict = format!("{verdict}; {} raised", count(self.path.raised_units(length), "unit"));
                let report =
                    SearchReport { goal: self.goal.to_string(), chosen: self.curve.len() - 1, curve: self.curve };
                return Ok((outcome, SearchResult { is_met, verdict, report, weight_bytes: None }));
            }
            tries += 1;
            length = if tries == MOST_TRIES {
                self.path.len()
            } else {
                self.path.gaining(length, self.goal.shortfall_db(&report))
            };
        }
    }

    /// Where the real model has been fitted on the confirming samples, the trial's mix has to pass too.
    fn confirm(&self, rungs: &[usize]) -> Result<(Outcome, Report)> {
        let (outcome, real) = self.quantize(&self.job, rungs, &self.split.confirming)?;
        if !self.split.confirms_on_calibration || self.split.confirming.calling().is_some() {
            return Ok((outcome, real));
        }
        let unseen = self.bench.try_mix(rungs, &self.split.confirming, self.job.progress)?;
        Ok((outcome, if unseen.sqnr_db() < real.sqnr_db() { unseen } else { real }))
    }

    fn quantize(&self, job: &Job, rungs: &[usize], samples: &Dataset) -> Result<(Outcome, Report)> {
        let outcome = job.quantize(self.network.clone(), self.ladder.settings(rungs))?;
        let Measured { outcome, report, .. } = job.measure(outcome, Some(samples))?;
        Ok((outcome, report))
    }
}

fn point(path: &Path, length: usize, sqnr_db: f64, is_measured: bool) -> CurvePoint {
    CurvePoint {
        raised_units: path.raised_units(length),
        weight_bytes: path.bytes(length) as u64,
        sqnr_db,
        kl: None,
        is_measured,
    }
}
