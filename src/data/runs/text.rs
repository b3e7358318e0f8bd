//! Runs from text: each window of tokens goes through a language model's prefill and decode functions.

use std::path::PathBuf;
use std::sync::Arc;

use super::roles::{Step, TokenEntry};
use super::{Call, CallLabels, Calling, Run, capacity, free_inputs};
use crate::data::readers::{RunningText, running_text};
use crate::data::{Dataset, SampleKind, SampleOptions};
use crate::error::{Error, Result, error};
use crate::flag::{INPUT, LIMIT, TEXT_LAYOUT_LINES};
use crate::ir::{Function, Type};
use crate::model::state::Wiring;
use crate::options::{InputFile, TextLayout};
use crate::wording::list;

/// The window of a model whose state sets no limit, and its prompt if it takes any length.
const FREE_WINDOW: usize = 160;
const FREE_PROMPT: usize = 32;

/// A window's activations wait in memory, and each step copies the cache.
const LONGEST_WINDOW: usize = 1024;

/// They are spread over the positions beyond the window.
const LATE_RUNS: usize = 8;
const LATE_TOKENS: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// As many tokens as cheaply as possible, with every position and entry point among them.
    Calibration,
    /// As a user generates: one prompt, then token by token. Each token of the window is predicted once.
    Evaluation,
}

impl Purpose {
    /// Unless `--limit` says otherwise.
    fn most_tokens(self, has_prefill: bool) -> usize {
        if self == Self::Calibration && has_prefill { 16_384 } else { 4096 }
    }
}

struct Window {
    name: String,
    /// With the token that follows, for the last label.
    ids: Vec<u32>,
}

/// An entry point, and the tokens that it takes at once.
struct Taker {
    entry: TokenEntry,
    tokens: usize,
    /// It gives logits for its last token alone.
    scores_last_token: bool,
}

struct Driver {
    /// From the fewest tokens to the most. The first decodes, and any other is a prefill.
    takers: Vec<Taker>,
    batch: usize,
    length: usize,
    purpose: Purpose,
    windows: Vec<Window>,
}

/// One call in a run's plan: the taker, and the place of its first token in the window and in the cache.
struct Planned {
    taker: usize,
    first: usize,
    position: usize,
}

pub fn open_text(
    paths: &[&InputFile],
    entries: &[Function],
    wiring: &Wiring,
    purpose: Purpose,
    options: &SampleOptions,
    notes: &mut Vec<String>,
) -> Result<Dataset> {
    if options.reading.text_layout == Some(TextLayout::Lines) {
        return Err(
            error!("a model with carried state reads running text").help(format!("leave out {TEXT_LAYOUT_LINES}"))
        );
    }
    let (takers, batch) = takers(entries, wiring, options)?;
    let mut texts = Vec::new();
    for path in paths {
        texts.extend(running_text(path, options, notes).map_err(|error| error.in_file(path))?);
    }
    let limits = takers.iter().filter_map(|taker| taker.entry.most_positions());
    let room = capacity(entries, wiring).into_iter().chain(limits).min().unwrap_or(FREE_WINDOW);
    let longest_text = texts.iter().map(|(_, text)| text.ids.len().saturating_sub(1) / batch).max().unwrap_or(0);
    let (length, most_at_once) = (room.min(LONGEST_WINDOW).min(longest_text), takers[takers.len() - 1].tokens);
    if length < most_at_once {
        return Err(error!("the text fills {length} positions, but one call takes {most_at_once} tokens")
            .in_file(paths[0])
            .help("give more text"));
    }
    if length < room && purpose == Purpose::Calibration {
        notes.push(format!("calibration covers the first {length} of the model's {room} positions"));
    }

    let windows = windows(texts, length);
    let available = windows.len() / batch;
    let affordable = purpose.most_tokens(takers.len() > 1).div_ceil(length * batch);
    let count = options.limit().unwrap_or(affordable).min(available);
    if count < available && options.limit().is_none() {
        let (path, tokens) = (paths[0], length * batch);
        notes.push(format!(
            "{count} of the {available} runs of {tokens} tokens in {path} are used; {LIMIT} sets how many"
        ));
    }
    let mut called: Vec<_> = takers.iter().map(|taker| taker.entry.number).collect();
    called.sort_unstable();
    called.dedup();
    let has_labels = !options.no_labels;
    let mut calling = Calling { wiring: wiring.clone(), entries: called, batch, has_labels, late_runs: None };
    let driver = Arc::new(Driver { takers, batch, length, purpose, windows });
    if length < room && capacity(entries, wiring).is_some() {
        let driver = driver.clone();
        let make = move |number: usize| driver.run(driver.late_plan(number, room), number % available, false);
        calling.late_runs = Some(Dataset::of_made_runs(calling.clone(), SampleKind::Text, LATE_RUNS, make));
    }
    let make = move |number: usize| driver.run(driver.plan(number), number * available / count, has_labels);
    Ok(Dataset::of_made_runs(calling, SampleKind::Text, count, make))
}

/// The entry points that have state, and the rows of their batch.
fn takers(entries: &[Function], wiring: &Wiring, options: &SampleOptions) -> Result<(Vec<Taker>, usize)> {
    let state_rows = wiring.slots[0].dims().and_then(|dims| *dims.first()?);
    let (mut takers, mut batches) = (Vec::new(), Vec::new());
    for (number, ports) in wiring.ports.iter().enumerate().filter(|(_, ports)| ports.has_state()) {
        let in_entry = |error: Error| error.note(format!("in @{}", entries[number].name));
        if ports.fixed_slots().next().is_some() {
            let error = error!("plain text cannot drive a decoder that reads an encoder's output");
            return Err(
                in_entry(error).help("save each sample as an .npz file with both inputs; see docs/language-models.md")
            );
        }
        let open =
            || TokenEntry::new(number, free_inputs(entries, wiring, number), ports.reads_state(), &options.bindings());
        let entry = open().map_err(in_entry)?;
        let (batch, tokens) = entry.batch_and_tokens(state_rows);
        batches.push(batch);
        let logits = ports.results.iter().position(Option::is_none).map(|place| &entries[number].result_types[place]);
        let scores_last_token =
            logits.and_then(Type::dims).is_some_and(|dims| matches!(dims, [_, _] | [_, Some(1), _]));
        if tokens.is_none() && entry.reads_state {
            takers.push(Taker { entry: open()?, tokens: 1, scores_last_token });
        }
        takers.push(Taker { entry, tokens: tokens.unwrap_or(FREE_PROMPT), scores_last_token });
    }
    if let Some((name, _)) = options.bindings().iter().find(|(name, _)| !is_known(name, &takers)) {
        return Err(error!("{INPUT} names `{}`, which is not an argument of the model", name.escape_debug()));
    }
    if batches.iter().any(|&batch| batch != batches[0]) {
        return Err(error!("the entry points take batches of different sizes: {}", list(batches)));
    }
    takers.sort_by_key(|taker| (!taker.entry.reads_state, taker.tokens));
    takers[1..].sort_by_key(|taker| taker.tokens);
    Ok((takers, batches[0]))
}

fn is_known(name: &str, takers: &[Taker]) -> bool {
    name == "text" || takers.iter().flat_map(|taker| &taker.entry.inputs).any(|(input, _)| input.is_called(name))
}

/// A model that is trained to start with a special token gets it at the start of each window.
fn windows(texts: Vec<(PathBuf, RunningText)>, length: usize) -> Vec<Window> {
    let mut windows = Vec::new();
    for (file, text) in texts {
        let opening = &text.opening[..text.opening.len().min(length - 1)];
        let fresh = length - opening.len();
        for (index, ids) in text.ids.windows(fresh + 1).step_by(fresh).enumerate() {
            windows.push(Window { name: format!("{}[{index}]", file.display()), ids: [opening, ids].concat() });
        }
    }
    windows
}

impl Driver {
    /// On the windows of batch `batch_number` of the text.
    fn run(&self, plan: Vec<Planned>, batch_number: usize, has_labels: bool) -> Result<Run> {
        let windows = &self.windows[batch_number * self.batch..][..self.batch];
        let mut calls = Vec::new();
        for Planned { taker, first, position } in plan {
            let Taker { entry, tokens, .. } = &self.takers[taker];
            let ids = windows.iter().map(|window| &window.ids[first..first + tokens]).collect();
            let inputs =
                entry.tensors(&Step { ids, start: position }).map_err(|error| error.in_file(&windows[0].name))?;
            let next_of =
                |window: &Window| window.ids[first + 1..=first + tokens].iter().map(|&id| id.into()).collect();
            let labels = if has_labels {
                CallLabels::NextTokens(windows.iter().map(next_of).collect())
            } else {
                CallLabels::None
            };
            calls.push(Call { entry: entry.number, inputs, starts_afresh: position == 0, labels });
        }
        Ok(Run { name: windows[0].name.clone(), calls })
    }

    fn plan(&self, number: usize) -> Vec<Planned> {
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
    fn late_plan(&self, number: usize, room: usize) -> Vec<Planned> {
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
    fn calls(&self, taker: usize, from: usize, to: usize) -> Vec<Planned> {
        let Taker { entry, tokens, .. } = &self.takers[taker];
        let continues = taker == 0 || entry.can_continue();
        let firsts = (from..(to + 1).saturating_sub(*tokens)).step_by(*tokens);
        firsts.map(|first| Planned { taker, first, position: if continues { first } else { 0 } }).collect()
    }
}
