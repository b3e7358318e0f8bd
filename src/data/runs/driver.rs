//! The calls that take a window of tokens through a language model's entry points.

use super::roles::{Step, TokenEntry};
use super::windows::Window;
use super::{Call, CallLabels, Purpose, Run};
use crate::error::Result;

/// They are spread over the positions beyond the window.
pub const LATE_RUNS: usize = 8;
const LATE_TOKENS: usize = 64;

/// An entry point, and the tokens that it takes at once.
pub struct Taker {
    pub entry: TokenEntry,
    pub tokens: usize,
    /// It gives logits for its last token alone.
    pub scores_last_token: bool,
}

pub struct Driver {
    /// Those with state, from the fewest tokens to the most. The first decodes, and any other is a prefill.
    pub takers: Vec<Taker>,
    /// It takes a whole window without any state.
    pub scorer: Option<Taker>,
    pub batch: usize,
    pub length: usize,
    pub purpose: Purpose,
    pub windows: Vec<Window>,
}

/// One call in a run's plan.
#[derive(Clone, Copy)]
pub struct Planned<'a> {
    taker: &'a Taker,
    /// The place of its first token in the window, and in the cache.
    first: usize,
    position: usize,
    has_labels: bool,
}

impl Driver {
    /// On the windows of batch `batch_number`.
    pub fn run(&self, plan: Vec<Planned>, batch_number: usize, has_labels: bool) -> Result<Run> {
        let windows = &self.windows[batch_number * self.batch..][..self.batch];
        let mut calls = Vec::new();
        for planned @ Planned { taker: Taker { entry, tokens, .. }, first, position, .. } in plan {
            let ids = windows.iter().map(|window| &window.ids[first..first + tokens]).collect();
            let inputs =
                entry.tensors(&Step { ids, start: position }).map_err(|error| error.in_file(&windows[0].name))?;
            let next_of = |window: &Window| window.labels[first..first + tokens].to_vec();
            let labels = if has_labels && planned.has_labels {
                CallLabels::NextTokens(windows.iter().map(next_of).collect())
            } else {
                CallLabels::None
            };
            calls.push(Call { entry: entry.number, inputs, starts_afresh: position == 0, labels });
        }
        Ok(Run { name: windows[0].name.clone(), calls })
    }

    /// The whole window in one call, where the model has a function for that.
    pub fn plan(&self, number: usize) -> Vec<Planned<'_>> {
        /// One run in this many also takes a few steps, which show that the state works.
        const PERIOD: usize = 32;
        const STEPS: usize = 8;
        let Some(scorer) = &self.scorer else { return self.stepping_plan(number) };
        let mut steps = Vec::new();
        if number.is_multiple_of(PERIOD) {
            steps = self.calls(0, 0, self.takers[0].tokens);
            let mut prompt = self.takers[0].tokens;
            for (prefill, taker) in self.takers.iter().enumerate().skip(1) {
                steps.extend(self.calls(prefill, 0, taker.tokens));
                prompt = taker.tokens;
            }
            steps.extend(self.calls(0, prompt, self.length.min(prompt + STEPS)));
        }
        let whole = Planned { taker: scorer, first: 0, position: 0, has_labels: true };
        [whole].into_iter().chain(steps.into_iter().map(|step| Planned { has_labels: false, ..step })).collect()
    }

    /// The whole window through the state.
    pub fn stepping_plan(&self, number: usize) -> Vec<Planned<'_>> {
        /// One calibration run in this many is decoded. Primes, so that no even choice of runs meets only those.
        const PERIOD: usize = 13;
        const PERIOD_IF_PREFILL_RESTARTS: usize = 3;
        let prefills = self.takers.len() - 1;
        if prefills == 0 {
            return self.calls(0, 0, self.length);
        }
        let prefill = 1 + number % prefills;
        let period = if self.takers[prefill].entry.can_continue() { PERIOD } else { PERIOD_IF_PREFILL_RESTARTS };
        let (prompt, turn) = (self.takers[prefill].tokens, number / prefills);
        if self.purpose == Purpose::Calibration && turn % period != 0 {
            return self.calls(prefill, 0, self.length);
        }
        if self.purpose == Purpose::Evaluation && self.takers[prefill].scores_last_token {
            // Only the decode function gives the predictions within the prompt. The prefill then starts afresh.
            let mut plan = self.calls(0, 0, prompt - 1);
            plan.extend(self.calls(prefill, 0, prompt));
            plan.extend(self.calls(0, prompt, self.length));
            return plan;
        }
        // Position 0, whose activations are by far the largest, must reach the decode function too.
        let decodes_all = self.purpose == Purpose::Calibration && (turn / period).is_multiple_of(2);
        let first_decoded = if decodes_all || prompt == self.length { 0 } else { prompt };
        let mut plan = self.calls(prefill, 0, prompt);
        plan.extend(self.calls(0, first_decoded, self.length));
        plan
    }

    /// The first call as usual, since attention rests on the first token, and then some far into a cache of `room`.
    pub fn late_plan(&self, number: usize, room: usize) -> Vec<Planned<'_>> {
        let taker = self.takers.iter().rposition(|taker| taker.entry.can_continue()).unwrap_or(0);
        let tokens = self.takers[taker].tokens;
        let late_tokens = LATE_TOKENS.min(self.length).max(tokens);
        let start = self.length + (room - self.length) * (number + 1) / LATE_RUNS - late_tokens;
        let mut plan = self.calls(taker, 0, tokens);
        for call in self.calls(taker, 0, late_tokens) {
            plan.push(Planned { position: start + call.position, ..call });
        }
        plan
    }

    /// The calls of one taker that fit between two places of the window.
    fn calls(&self, taker: usize, from: usize, to: usize) -> Vec<Planned<'_>> {
        let (continues, taker) = (taker == 0 || self.takers[taker].entry.can_continue(), &self.takers[taker]);
        let firsts = (from..(to + 1).saturating_sub(taker.tokens)).step_by(taker.tokens);
        firsts
            .map(|first| Planned { taker, first, position: if continues { first } else { 0 }, has_labels: true })
            .collect()
    }
}
