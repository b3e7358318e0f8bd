//! The most accurate model within a size: a width and a size of groups for each weight, chosen as a knapsack.

mod estimates;
mod knapsack;
mod menu;

use super::bench::Bench;
use super::split::Split;
use super::{SearchRequest, SearchResult, Size, quantize_trial};
use crate::data::Dataset;
use crate::error::Result;
use crate::flag::EXTERNAL_WEIGHTS;
use crate::model::units::Unit;
use crate::options::spec::{Effort, Settings, WEIGHT_BITS};
use crate::pipeline::{Job, Measured, Outcome};
use crate::report::{self, CurvePoint, Report, SearchReport, sqnr_of};
use crate::targets::Container;
use crate::transform::Network;
use crate::wording::{bytes, count, decibels};
use estimates::{Estimate, Estimates};
use knapsack::Knapsack;
use menu::Menu;

/// The share of a size that is kept free, since corrections and smoothing differ a little from the trial's.
const MARGIN: f64 = 0.001;

/// How often a mix is quantized before one that is too large is delivered all the same.
const MOST_TRIES: usize = 5;

/// What a faster mix may lose beyond the most accurate, as a share of what the trial has lost.
const COST_FOR_SPEED: f64 = 0.1;

const CURVE_POINTS: usize = 24;

/// A mix that loses less than this share of what one width is expected to needs no contest with it. The margin is for
/// the mix having been fitted on the samples that judge it.
const CLEAR_SHARE: f64 = 0.7;

pub fn search(
    job: &Job,
    network: Network,
    request: SearchRequest,
    limit: Size,
    split: &Split,
) -> Result<(Outcome, SearchResult)> {
    let float = network.clone().fully_folded()?;
    let menu = Menu::new(job, request, &float.units)?;
    let most_bytes = match limit {
        Size::Bits(bits) => bits * menu.elements / 8.0,
        Size::Bytes(bytes) => bytes as f64,
    };
    let search = Search { job, request, limit, most_bytes, split, menu: &menu };
    let (estimates, other_bytes, of_trial) = search.weigh(float)?;
    let knapsack = knapsack_for(&menu, &estimates, most_bytes - other_bytes - menu.fixed_bytes);
    let mut chosen = search.best_mix(&network, &knapsack, other_bytes)?;

    // Estimates can mislead, so a mix has to beat the widest single width that fits.
    let fits = |mix: &Vec<usize>| menu.bytes(mix) + other_bytes + search.margin() <= most_bytes;
    let single = WEIGHT_BITS.into_iter().rev().map(|bits| menu.uniform(bits)).find(fits);
    if let Some(single) = single.filter(|single| *single != chosen.mix) {
        let (of_mix, expected) = (search.loss(&chosen.outcome)?, estimates.cost(estimates.of_mix(&single)));
        let is_clear = estimates.cost_beside(of_mix, of_trial) < CLEAR_SHARE * expected;
        if !is_clear {
            let rival = search.quantize(&network, single)?;
            if rival.taken <= most_bytes && estimates.cost_beside(of_mix, search.loss(&rival.outcome)?) > 1.0 {
                chosen = rival;
            }
        }
    }
    search.confirm(chosen, &estimates, predicted_curve(&menu, &estimates, &knapsack, other_bytes))
}

/// Where the target knows the time of its kernels, that gets the highest price at which the mix for `room` is still
/// about as good as the most accurate.
fn knapsack_for(menu: &Menu, estimates: &Estimates, room: f64) -> Knapsack {
    const BISECTIONS: usize = 10;
    let cost_of = |knapsack: &Knapsack| estimates.cost(estimates.of_mix(&knapsack.choose(room)));
    let mut best = Knapsack::new(&estimates.items(menu, 0.0));
    let (least_cost, time) = (cost_of(&best), menu.time(&best.choose(room)));
    if time == 0.0 {
        return best;
    }
    // At the upper bound, a percent of time is worth eight of cost.
    let [mut low, mut high] = [0.0, 8.0 * least_cost / time];
    for _ in 0..BISECTIONS {
        let price = f64::midpoint(low, high);
        let knapsack = Knapsack::new(&estimates.items(menu, price));
        if cost_of(&knapsack) <= least_cost + COST_FOR_SPEED {
            (best, low) = (knapsack, price);
        } else {
            high = price;
        }
    }
    best
}

struct Search<'a> {
    job: &'a Job<'a>,
    request: SearchRequest<'a>,
    limit: Size,
    most_bytes: f64,
    split: &'a Split,
    menu: &'a Menu,
}

/// A mix that has been quantized for real.
struct Candidate {
    mix: Vec<usize>,
    outcome: Outcome,
    /// The bytes that count against the limit, and those on disk if it is about them.
    taken: f64,
    on_disk: Option<u64>,
}

impl Search<'_> {
    /// Quantizes one trial. Also returns the bytes that count against the limit and are no weight's, and what it has lost.
    fn weigh(&self, float: Network) -> Result<(Estimates, f64, Estimate)> {
        let Self { job, split, menu, .. } = *self;
        // At fewer bits, errors no longer add up.
        let bits = (8.0 * self.most_bytes / menu.elements.max(1.0)).clamp(4.0, 6.0) as u8;
        let tried = menu.uniform(bits);
        let settings = menu.settings(&tried);
        let settings = Settings { effort: settings.effort.min(Some(Effort::Standard)), ..settings };
        let fitting = split.fitting.as_ref().map(|all| all.spread(samples_for_trial(all)));
        let trial = quantize_trial(&job.fitted_on(fitting.as_ref()), &float, settings)?;
        let other_bytes = self.sizes(&trial, &tried)?.0 - menu.bytes(&tried);

        let count = samples_for_weighing(&float.units, job.calibration.samples.map_or(0, Dataset::len));
        let harms =
            Bench::new(&float, &split.searching)?.harm_of_weights(&float, &trial.neutral, count, job.progress)?;
        Ok((Estimates::new(menu, &trial, &tried, &harms)?, other_bytes, self.loss(&trial)?))
    }

    fn margin(&self) -> f64 {
        if matches!(self.limit, Size::Bytes(_)) { MARGIN * self.most_bytes } else { 0.0 }
    }

    fn best_mix(&self, network: &Network, knapsack: &Knapsack, other_bytes: f64) -> Result<Candidate> {
        let (mut room, mut tries) = (self.most_bytes - other_bytes - self.margin(), 1);
        loop {
            let candidate = self.quantize(network, knapsack.choose(room - self.menu.fixed_bytes))?;
            let excess = candidate.taken - self.most_bytes;
            if excess <= 0.0 || tries == MOST_TRIES || candidate.mix == knapsack.choose(0.0) {
                return Ok(candidate);
            }
            // Each further miss gives up more, since it shows that the other bytes move with the mix.
            room = self.menu.bytes(&candidate.mix) - tries as f64 * (excess + self.margin());
            tries += 1;
        }
    }

    fn quantize(&self, network: &Network, mix: Vec<usize>) -> Result<Candidate> {
        let outcome = self.job.quantize(network.clone(), self.menu.settings(&mix))?;
        let (taken, on_disk) = self.sizes(&outcome, &mix)?;
        Ok(Candidate { mix, outcome, taken, on_disk })
    }

    /// On samples that the trial was not fitted to.
    fn loss(&self, outcome: &Outcome) -> Result<Estimate> {
        let samples = few_of(&self.split.searching);
        let samples = samples.scored_whole().unwrap_or(samples);
        let report = report::compare(&outcome.float.model, &outcome.neutral, Some(&samples), self.job.progress)?;
        Ok(Estimate { noise: 10f64.powf(-report.sqnr_db() / 10.0), kl: kl_of(&report).unwrap_or(0.0) })
    }

    /// Measures the `chosen` mix on other samples, and adds it to the `curve`.
    fn confirm(
        &self,
        chosen: Candidate,
        estimates: &Estimates,
        mut curve: Vec<CurvePoint>,
    ) -> Result<(Outcome, SearchResult)> {
        let (Candidate { mix, outcome, taken, on_disk }, goal) = (chosen, self.request.goal);
        let confirming = few_of(&self.split.confirming);
        let confirming = confirming.scored_whole().unwrap_or(confirming);
        let Measured { outcome, report, .. } = Job { tuner: None, ..*self.job }.measure(outcome, Some(&confirming))?;
        let kl = kl_of(&report).filter(|_| estimates.has_kl());
        let (raised_units, sqnr_db) = (self.menu.raised_units(&mix), report.sqnr_db());
        curve.push(CurvePoint { raised_units, weight_bytes: taken as u64, sqnr_db, kl, is_measured: true });
        let (mut fits, mut finding) = (taken <= self.most_bytes, self.finding(taken, &mix, kl, &report));
        if let Some(written) = self.size_as_text(&outcome)?.filter(|&written| written as f64 > self.most_bytes) {
            finding += &format!(
                ", but as text it takes {}; name a .mlirbc file, or pack the weights as {EXTERNAL_WEIGHTS} writes them",
                bytes(written)
            );
            fits = false;
        }
        let (is_met, verdict) = goal.verdict(fits, &finding);
        let report = SearchReport { goal: goal.to_string(), chosen: curve.len() - 1, curve };
        Ok((outcome, SearchResult { is_met, verdict, report, weight_bytes: on_disk }))
    }

    /// The bytes that count against the limit, and those on disk if it is about them.
    fn sizes(&self, outcome: &Outcome, mix: &[usize]) -> Result<(f64, Option<u64>)> {
        if matches!(self.limit, Size::Bits(_)) {
            return Ok((self.menu.bytes(mix), None));
        }
        // Text takes two letters for a weight of any width, so it is sized as it would be packed.
        let packed =
            if self.request.container == Container::Text { Container::WeightsFile } else { self.request.container };
        let on_disk = outcome.content(self.job.target)?.size(packed)?;
        Ok((on_disk as f64, Some(on_disk)))
    }

    /// If that is how the model is written, and the limit is about its file.
    fn size_as_text(&self, outcome: &Outcome) -> Result<Option<u64>> {
        if self.request.container != Container::Text || matches!(self.limit, Size::Bits(_)) {
            return Ok(None);
        }
        let content = outcome.content(self.job.target)?;
        content.module().map(|_| content.size(Container::Text)).transpose()
    }

    fn finding(&self, taken: f64, mix: &[usize], kl: Option<f64>, report: &Report) -> String {
        let bits = 8.0 * self.menu.bytes(mix) / self.menu.elements.max(1.0);
        let size = match self.limit {
            Size::Bits(_) => format!("{bits:.2}"),
            Size::Bytes(_) => format!("{}, with {bits:.2} bits per weight", bytes(taken as u64)),
        };
        let kl = kl.map_or(String::new(), |kl| format!(" and a KL of {kl:.4}"));
        format!("the mix has {size}, and {}{kl} on {}", decibels(report.sqnr_db()), count(report.samples, "sample"))
    }
}

fn kl_of(report: &Report) -> Option<f64> {
    report.scored_outputs().filter_map(|output| output.kl).reduce(f64::max)
}

/// Enough to judge by. A window of text has hundreds of rows.
fn few_of(samples: &Dataset) -> Dataset {
    samples.spread(if samples.scored_whole().is_some() { 4 } else { 16 })
}

/// Half of many. That changes all weights' errors about alike.
fn samples_for_trial(all: &Dataset) -> usize {
    if all.scored_whole().is_some() { (all.len() / 2).max(8) } else { (all.len().min(96) / 2).max(32) }
}

/// Following one weight's error takes half a pass of a sample, so this costs about as much as one
/// pass of the `calibration` samples. A model that is quick to run gets more.
fn samples_for_weighing(units: &[Unit], calibration: usize) -> usize {
    const NEGLIGIBLE_FLOPS: f64 = 1e11;
    let weights = units.iter().filter(|unit| unit.weight().is_some()).count().max(1);
    let flops_per_sample = weights as f64 * units.iter().map(Unit::flops).sum::<f64>();
    let count = (2 * calibration.min(128) / weights).max((NEGLIGIBLE_FLOPS / flops_per_sample) as usize);
    // Two threads take two at a time.
    count.clamp(2, 64) / 2 * 2
}

/// From the smallest mix to the largest.
fn predicted_curve(menu: &Menu, estimates: &Estimates, knapsack: &Knapsack, other_bytes: f64) -> Vec<CurvePoint> {
    let [least, most] = [0.0, f64::INFINITY].map(|room| menu.bytes(&knapsack.choose(room)));
    let mut mixes: Vec<_> = (0..CURVE_POINTS)
        .map(|step| least + (most - least) * step as f64 / CURVE_POINTS as f64)
        .chain([f64::INFINITY])
        .map(|room| knapsack.choose(room - menu.fixed_bytes))
        .collect();
    mixes.dedup();
    let point = |mix: &Vec<usize>| {
        let estimate = estimates.of_mix(mix);
        CurvePoint {
            raised_units: menu.raised_units(mix),
            weight_bytes: (menu.bytes(mix) + other_bytes) as u64,
            sqnr_db: sqnr_of(estimate.noise),
            kl: estimates.has_kl().then_some(estimate.kl),
            is_measured: false,
        }
    };
    mixes.iter().map(point).collect()
}
