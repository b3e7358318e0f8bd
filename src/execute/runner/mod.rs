//! Takes many runs of calls through a model together, one stage at a time.
//!
//! Only the weights of the stage at hand are expanded, so memory follows the largest layer. And since
//! the tokens are known ahead, all decode steps pass one layer before any enters the next: a layer's
//! cache is handed along and dropped, and one matrix product serves every step.

mod batches;
mod products;
mod program;
mod snapshots;
mod stages;
mod trip;

use std::collections::BTreeMap;

use rayon::prelude::*;

pub use batches::batches;
pub use program::Program;
pub use snapshots::single_calls;

use crate::data::Run;
use crate::engine::Plan;
use crate::error::Result;
use crate::ir::{Tensor, Value};
use crate::limits::check_cancelled;
use trip::Trip;

/// Sees what happens in one run.
pub trait Watcher: Send {
    /// One of the values that the program was made to observe, each time that it is computed.
    fn observe(&mut self, _value: Value, _tensor: &Tensor) {}

    /// Result `position` of call `call`. The results come in no fixed order.
    fn result(&mut self, _call: usize, _position: usize, _tensor: &Tensor) {}
}

/// A stage, by its depth and its entry point. Stages run in this order where they can.
type Turn = (usize, usize);

pub struct Runner<'a, W> {
    program: &'a Program<'a>,
    trips: Vec<Trip<W>>,
    /// Of the stages that some calls have passed and others have not.
    plans: BTreeMap<Turn, Plan>,
}

impl<'a, W: Watcher> Runner<'a, W> {
    pub fn new<'r>(program: &'a Program<'a>, runs: impl IntoIterator<Item = (&'r Run, W)>) -> Self {
        let trips = runs.into_iter().map(|(run, watcher)| Trip::new(program, run, watcher)).collect();
        Self { program, trips, plans: BTreeMap::new() }
    }

    pub fn watchers(&self) -> impl Iterator<Item = &W> {
        self.trips.iter().map(|trip| &trip.watcher)
    }

    pub fn watchers_mut(&mut self) -> impl Iterator<Item = &mut W> {
        self.trips.iter_mut().map(|trip| &mut trip.watcher)
    }

    /// Runs every call to its end, and tells `passed` of each depth.
    pub fn finish(mut self, passed: &dyn Fn()) -> Result<Vec<W>> {
        for depth in 1..=self.program.depth() {
            self.advance(depth)?;
            passed();
        }
        Ok(self.trips.into_iter().map(|trip| trip.watcher).collect())
    }

    /// Runs the stages above `depth`, and any deeper ones whose state those need.
    pub fn advance(&mut self, depth: usize) -> Result<()> {
        let program = self.program;
        for trip in &mut self.trips {
            trip.aim_at(program, depth);
        }
        while let Some(turn) = self.trips.iter().filter_map(|trip| trip.next_turn(program)).min() {
            check_cancelled()?;
            let plan = match self.plans.remove(&turn) {
                Some(plan) => plan,
                None => program.plan(turn)?,
            };
            self.run(turn, &plan)?;
            if self.trips.iter().any(|trip| trip.has_yet_to_pass(program, turn)) {
                self.plans.insert(turn, plan);
            }
        }
        Ok(())
    }

    fn run(&mut self, turn: Turn, plan: &Plan) -> Result<()> {
        let program = self.program;
        if program.stage(turn).is_stacked {
            return products::run_stacked(program, turn, plan, &mut self.trips);
        }
        // The error is that of the first run that fails, whichever thread meets it.
        let outcomes: Vec<_> = self.trips.par_iter_mut().map(|trip| trip.run_stage(program, turn, plan)).collect();
        outcomes.into_iter().collect()
    }
}
