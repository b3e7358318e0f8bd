//! Runs from text: which entry points take it, and how much of it.

use std::sync::Arc;

use super::driver::{Driver, LATE_RUNS, Taker};
use super::roles::TokenEntry;
use super::windows::{self, Packed, Window};
use super::{Calling, capacity, free_inputs};
use crate::data::readers::{Document, documents};
use crate::data::{Dataset, SampleKind, SampleOptions};
use crate::error::{Error, Result, error};
use crate::flag::{INPUT, LIMIT, TEXT_LAYOUT_LINES};
use crate::ir::{DotDimensions, Function, Type};
use crate::model::state::Wiring;
use crate::options::{InputFile, TextLayout};
use crate::wording::list;

/// The window of a model whose state sets no limit, and its prompt if it takes any length.
const FREE_WINDOW: usize = 160;
const FREE_PROMPT: usize = 32;

/// Where a window goes through the state: its activations wait in memory, and each step copies the cache.
const LONGEST_WINDOW: usize = 1024;

/// Unless `--limit` says otherwise. A model that goes token by token gets no more for calibration either.
const EVALUATION_TOKENS: usize = 4096;
const LEAST_CALIBRATION_TOKENS: usize = 16_384;

/// GPTQ's gain levels off at about so many tokens for each input of the widest layer.
const TOKENS_PER_INPUT: usize = 2;
/// A narrow model is not made to write more than this, which could gain nothing.
const MOST_TOKENS_PER_INPUT: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// As many tokens as cheaply as possible, with every entry point among them.
    Calibration,
    /// Each token of a window is predicted once.
    Evaluation,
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
    let most_at_once = takers[takers.len() - 1].tokens;
    let most_tokens = match purpose {
        Purpose::Calibration if takers.len() > 1 => calibration_tokens(&entries[takers[0].entry.number]),
        _ => EVALUATION_TOKENS,
    };
    let to_read = most_tokens.max(options.limit().unwrap_or(0).saturating_mul(LONGEST_WINDOW * batch));
    let mut own = Vec::new();
    for path in paths {
        own.extend(documents(path, to_read, options, notes).map_err(|error| error.in_file(path))?);
    }
    let mut extra = Vec::new();
    if let Some(path) = options.extra_text.as_ref().filter(|_| purpose == Purpose::Calibration) {
        extra = documents(path, to_read, options, notes).map_err(|error| error.in_file(path))?;
    }

    let filled = own.iter().chain(&extra).map(|document| document.ids.len()).sum::<usize>() / batch;
    let may_score = purpose == Purpose::Calibration || !options.has_narrow_state;
    let scorer = scorer(entries, wiring, batch);
    let limits = takers.iter().filter_map(|taker| taker.entry.most_positions());
    // A recurrent state is no cache, whatever its shape, so the scorer knows best how much a model takes.
    let cache = capacity(entries, wiring).filter(|&size| scorer.as_ref().is_none_or(|scorer| size >= scorer.tokens));
    let room =
        cache.into_iter().chain(limits).min().or(scorer.as_ref().map(|scorer| scorer.tokens)).unwrap_or(FREE_WINDOW);
    let scorer = scorer.filter(|scorer| may_score && (most_at_once..=filled).contains(&scorer.tokens));
    let length = scorer.as_ref().map_or(room.min(LONGEST_WINDOW).min(filled), |scorer| scorer.tokens);
    if length < most_at_once {
        return Err(error!("the text fills {length} positions, but one call takes {most_at_once} tokens")
            .in_file(paths[0])
            .help("give more text"));
    }
    if length < room && purpose == Purpose::Calibration {
        notes.push(format!("calibration covers the first {length} of the model's {room} positions"));
    }

    let wanted = options.limit().unwrap_or(most_tokens.div_ceil(length * batch));
    let (windows, counts) = chosen_windows(&own, extra, length, wanted * batch);
    for (path, [used, available]) in [paths[0]].into_iter().chain(&options.extra_text).zip(counts) {
        if used < available / batch * batch && options.limit().is_none() {
            let (tokens, used, available) = (length * batch, used / batch, available / batch);
            notes.push(format!(
                "{used} of the {available} runs of {tokens} tokens in {path} are used; {LIMIT} sets how many"
            ));
        }
    }
    let driver = Driver { takers, scorer, batch, length, purpose, windows };
    Ok(runs_of(driver, wiring, cache.map(|_| room), !options.no_labels))
}

/// Up to `wanted` windows, half of them from each set if both have enough. Also gives for each set how many of its
/// windows are among them, and how many it has.
fn chosen_windows(
    own: &[Document],
    mut extra: Vec<Document>,
    length: usize,
    wanted: usize,
) -> (Vec<Window>, [[usize; 2]; 2]) {
    let Packed { windows: own_windows, rest } = windows::pack(own, length);
    // A short text is not lost.
    if let (Some(last), false) = (own.last(), extra.is_empty()) {
        extra.insert(0, Document { file: last.file.clone(), ids: rest.ids, opening: Vec::new() });
    }
    let extra_windows = windows::pack(&extra, length).windows;
    let of_extra = extra_windows.len().min((wanted / 2).max(wanted.saturating_sub(own_windows.len())));
    let of_own = own_windows.len().min(wanted - of_extra);
    let sets = [(&own_windows, of_own), (&extra_windows, of_extra)];
    let sets = sets.map(|(all, count)| windows::spread(all, count).cloned().collect::<Vec<_>>());
    let chosen = if of_extra == 0 { sets.concat() } else { windows::interleaved(sets) };
    (chosen, [[of_own, own_windows.len()], [of_extra, extra_windows.len()]])
}

/// `room` is that of the model's cache, if it has one.
fn runs_of(driver: Driver, wiring: &Wiring, room: Option<usize>, has_labels: bool) -> Dataset {
    let (count, batch, driver) = (driver.windows.len() / driver.batch, driver.batch, Arc::new(driver));
    let mut called: Vec<_> = driver.takers.iter().chain(&driver.scorer).map(|taker| taker.entry.number).collect();
    called.sort_unstable();
    called.dedup();
    let calling = Calling { wiring: wiring.clone(), entries: called, batch, has_labels, state_runs: Vec::new() };

    let stepper = driver.clone();
    let step = move |number: usize| stepper.run(stepper.stepping_plan(number), number, false);
    let mut state_runs = vec![Dataset::of_made_runs(calling.clone(), SampleKind::Text, count, step)];
    if let Some(room) = room.filter(|&room| driver.length < room) {
        let stepper = driver.clone();
        let step = move |number: usize| stepper.run(stepper.late_plan(number, room), number % count, false);
        state_runs.push(Dataset::of_made_runs(calling.clone(), SampleKind::Text, LATE_RUNS, step));
    }
    let make = move |number: usize| driver.run(driver.plan(number), number, has_labels);
    Dataset::of_made_runs(Calling { state_runs, ..calling }, SampleKind::Text, count, make)
}

fn calibration_tokens(entry: &Function) -> usize {
    LEAST_CALIBRATION_TOKENS.max(TOKENS_PER_INPUT * widest_product(entry))
}

/// The tokens that calibration reads at the most, and how many of them would be worth the time to write.
pub struct TokenBudget {
    pub most: usize,
    pub useful: usize,
}

impl TokenBudget {
    /// `limit` counts windows.
    pub fn of(entries: &[Function], wiring: &Wiring, limit: Option<usize>) -> Self {
        let window = scorer(entries, wiring, 1).map_or(FREE_WINDOW, |scorer| scorer.tokens);
        let most = limit.map_or(calibration_tokens(&entries[0]), |limit| limit.saturating_mul(window));
        Self { most, useful: most.min(MOST_TOKENS_PER_INPUT * widest_product(&entries[0])) }
    }
}

/// The most inputs that a product sums over.
fn widest_product(entry: &Function) -> usize {
    let width = |op: &crate::ir::Operation| {
        let (dot, dims) = (DotDimensions::of(op, &entry.values).ok()?, entry.values[op.operands[0]].dims()?);
        // Attention sums over the cache, whose length must not set the cost.
        let is_attention = !dot.batching[0].is_empty();
        dot.contracting[0].iter().map(|&axis| dims[axis]).product::<Option<usize>>().filter(|_| !is_attention)
    };
    let dots = entry.operations().into_iter().filter(|op| matches!(op.stablehlo(), "dot" | "dot_general"));
    dots.filter_map(width).max().unwrap_or(0)
}

fn scorer(entries: &[Function], wiring: &Wiring, batch: usize) -> Option<Taker> {
    let number = wiring.scorer?;
    let entry = TokenEntry::new(number, free_inputs(entries, wiring, number), false, &[]).ok()?;
    let (rows, tokens) = entry.batch_and_tokens(None);
    (rows == batch).then_some(Taker { entry, tokens: tokens?, scores_last_token: false })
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
