//! The most accurate model within a size: a width and a size of groups for each weight, chosen as a knapsack.

mod estimates;
mod knapsack;
mod menu;

use super::bench::Bench;
use super::split::Split;
use super::{SearchRequest, SearchResult, Size, quantize_trial};
use crate::data::Dataset;
use crate::error::Result;
use crate::execute;
use crate::flag::EXTERNAL_WEIGHTS;
use crate::model::units::Unit;
use crate::options::spec::{Effort, Settings};
use crate::pipeline::{Job, Measured, Outcome};
use crate::report::{CurvePoint, Report, SearchReport, sqnr_of};
use crate::targets::Container;
use crate::transform::Network;
use crate::wording::{bytes, count, decibels};
use estimates::Estimates;
use knapsack::Knapsack;
use menu::Menu;

/// The share of a size that is kept free, since corrections and smoothing differ a little from the trial's.
const MARGIN: f64 = 0.001;

/// How often a mix is quantized before one that is too large is delivered all the same.
const MOST_TRIES: usize = 5;

const CURVE_POINTS: usize = 24;

const MOST_CONFIRMING: usize = 16;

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
    let search = Search { job, request, limit, split, menu: &menu };
    let (estimates, other_bytes) = search.weigh(float, most_bytes)?;
    let knapsack = Knapsack::new(&estimates.items(&menu));

    let margin = if matches!(limit, Size::Bytes(_)) { MARGIN * most_bytes } else { 0.0 };
    let (mut room, mut tries) = (most_bytes - other_bytes - margin, 1);
    loop {
        let mix = knapsack.choose(room - menu.fixed_bytes);
        let outcome = job.quantize(network.clone(), menu.settings(&mix))?;
        let (taken, on_disk) = search.sizes(&outcome, &mix)?;
        if taken <= most_bytes || tries == MOST_TRIES || mix == knapsack.choose(0.0) {
            let mut curve = predicted_curve(&menu, &estimates, &knapsack, other_bytes);
            let confirming = split.confirming.spread(MOST_CONFIRMING);
            let Measured { outcome, report, .. } = Job { tuner: None, ..*job }.measure(outcome, Some(&confirming))?;
            let kl =
                report.scored_outputs().filter_map(|output| output.kl).reduce(f64::max).filter(|_| estimates.has_kl());
            let (raised_units, sqnr_db) = (menu.raised_units(&mix), report.sqnr_db());
            curve.push(CurvePoint { raised_units, weight_bytes: taken as u64, sqnr_db, kl, is_measured: true });
            let (mut fits, mut finding) = (taken <= most_bytes, search.finding(taken, &mix, kl, &report));
            if let Some(written) = search.size_as_text(&outcome)?.filter(|&written| written as f64 > most_bytes) {
                finding += &format!(
                    ", but as text it takes {}; name a .mlirbc file, or pack the weights as {EXTERNAL_WEIGHTS} writes them",
                    bytes(written)
                );
                fits = false;
            }
            let (is_met, verdict) = request.goal.verdict(fits, &finding);
            let report = SearchReport { goal: request.goal.to_string(), chosen: curve.len() - 1, curve };
            return Ok((outcome, SearchResult { is_met, verdict, report, weight_bytes: on_disk }));
        }
        // Each further miss gives up more, since it shows that the other bytes move with the mix.
        room = menu.bytes(&mix) - tries as f64 * (taken - most_bytes + margin);
        tries += 1;
    }
}

struct Search<'a> {
    job: &'a Job<'a>,
    request: SearchRequest<'a>,
    limit: Size,
    split: &'a Split,
    menu: &'a Menu,
}

impl Search<'_> {
    /// Quantizes one trial. Also returns the bytes that count against the limit and are no weight's.
    fn weigh(&self, float: Network, most_bytes: f64) -> Result<(Estimates, f64)> {
        let Self { job, split, menu, .. } = *self;
        // At fewer bits, errors no longer add up.
        let bits = (8.0 * most_bytes / menu.elements.max(1.0)).clamp(4.0, 6.0) as u8;
        let tried = menu.uniform(bits);
        let settings = menu.settings(&tried);
        let settings = Settings { effort: settings.effort.min(Some(Effort::Standard)), ..settings };
        let fitting = split.fitting.as_ref().map(|all| all.spread(samples_for_trial(all)));
        let trial = quantize_trial(&job.fitted_on(fitting.as_ref()), &float, settings)?;
        let other_bytes = self.sizes(&trial, &tried)?.0 - menu.bytes(&tried);

        let (part_of, calls) = execute::single_calls(&float.model, &split.searching)?;
        let calls = calls.spread(samples_for_weighing(&float.units, job.calibration.samples.map_or(0, Dataset::len)));
        let bench = Bench::new(&float, split.searching.entries(), &calls, part_of)?;
        let harms = bench.harm_of_weights(&float, &trial.neutral, &calls, job.progress)?;
        Ok((Estimates::new(menu, &trial, &tried, &harms)?, other_bytes))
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

/// Half of many. That changes all weights' errors about alike.
fn samples_for_trial(all: &Dataset) -> usize {
    (all.len().min(96) / 2).max(32)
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
