//! Adds samples whose tokens come from the whole embedding table.
//!
//! The user's samples hold a small part of a vocabulary, often one language. Smoothing, ranges and corrections that
//! are fitted to that part alone would amplify and then clip the channels of the rest.

use std::collections::{BTreeMap, HashMap};
use std::f64::consts::GOLDEN_RATIO;
use std::sync::Arc;

use crate::data::{Dataset, Run, holds_nan, vocabulary_sizes};
use crate::error::Result;
use crate::execute::{Program, Runner, Watcher};
use crate::ir::{Function, Tensor};
use crate::model::state::Ports;
use crate::transform::Network;

/// One is made for this many of the user's.
const SAMPLES_FOR_EACH: usize = 8;

/// By the position among a call's inputs: the rows of the table that it looks up.
type Lookups = BTreeMap<usize, usize>;

/// `None` if no argument looks up a table.
pub fn added_to(samples: &Dataset, network: &Network) -> Result<Option<Dataset>> {
    let entries = network.model.entry_functions();
    let ports_of = |entry: usize| samples.wiring().map(|wiring| &wiring.ports[entry]);
    let lookups: Vec<_> = (0..entries.len()).map(|entry| lookups_of(&entries[entry], ports_of(entry))).collect();
    let count = samples.len() / SAMPLES_FOR_EACH;
    if count == 0 || lookups.iter().all(Lookups::is_empty) {
        return Ok(None);
    }
    let has_state = samples.wiring().is_some();
    let originals = samples.spread(count);
    let make = move |number: usize| {
        let mut run = originals.load_run(number)?;
        if !has_state {
            for call in &mut run.calls {
                lift_masks(&mut call.inputs, &lookups[call.entry]);
            }
        }
        replace_tokens(&mut run, &lookups, number, has_state);
        Ok(run)
    };
    let extended = samples.extended(count, Arc::new(make));
    // A model may rely on more than valid rows, such as on an end token.
    let program = Program::new(&network.model, samples, &[])?;
    let checks = Runner::new(&program, [(&extended.load_run(samples.len())?, NanCheck::default())]).finish(&|| {});
    Ok(checks.is_ok_and(|checks| !checks[0].has_seen_nan).then_some(extended))
}

#[derive(Default)]
struct NanCheck {
    has_seen_nan: bool,
}

impl Watcher for NanCheck {
    fn result(&mut self, _: usize, _: usize, tensor: &Tensor) {
        self.has_seen_nan |= holds_nan(tensor);
    }
}

/// Beside a cache, positions also say where to write, so only the tokens of the largest table change.
fn lookups_of(entry: &Function, ports: Option<&Ports>) -> Lookups {
    let mut sizes = vocabulary_sizes(entry);
    let Some(ports) = ports else {
        return sizes.into_iter().enumerate().filter_map(|(input, rows)| Some((input, rows?))).collect();
    };
    let mut slots = ports.arguments.iter();
    sizes.retain(|_| slots.next() == Some(&None));
    let tokens = sizes.into_iter().enumerate().filter_map(|(input, rows)| Some((input, rows?)));
    tokens.max_by_key(|(_, rows)| *rows).into_iter().collect()
}

fn replace_tokens(run: &mut Run, lookups: &[Lookups], number: usize, has_state: bool) {
    let mut drawn = number as f64 * 0.1f64.sqrt();
    for call in &mut run.calls {
        for (&input, &rows) in &lookups[call.entry] {
            let ids = &call.inputs[input];
            let row_length = ids.shape().last().copied().unwrap_or(1);
            let replaced = ids.numbers().enumerate().map(|(place, id)| {
                // Its multiples spread evenly over any table.
                drawn = (drawn + GOLDEN_RATIO).fract();
                // A sequence keeps its first token, on which attention comes to rest.
                let is_first = place % row_length == 0 && call.starts_afresh && (row_length > 1 || has_state);
                if is_first { id } else { (drawn * rows as f64).floor() }
            });
            call.inputs[input] = Tensor::from_numbers(ids.scalar(), ids.shape(), replaced.collect::<Vec<_>>());
        }
    }
    run.name += ", with other tokens";
}

/// Makes every position count, since the samples may all be shorter than the model allows. A mask has the tokens' shape
/// and two values, and a token that occurs only once is no padding.
fn lift_masks(inputs: &mut [Tensor], lookups: &Lookups) {
    let largest = lookups.iter().max_by_key(|(_, rows)| **rows).map(|(&input, _)| input);
    let Some(tokens) = largest.filter(|&tokens| inputs[tokens].shape().last() > Some(&2)) else { return };
    let ids: Vec<_> = inputs[tokens].numbers().map(|id| id as i64).collect();
    let shape = inputs[tokens].shape().to_vec();
    let mut counts: HashMap<i64, usize> = HashMap::new();
    for &id in &ids {
        *counts.entry(id).or_default() += 1;
    }
    let Some(real) = ids.iter().position(|id| counts[id] == 1) else { return };
    for (_, mask) in inputs.iter_mut().enumerate().filter(|(input, _)| !lookups.contains_key(input)) {
        if mask.shape() != shape {
            continue;
        }
        let counting = mask.number_at(real);
        let other = mask.numbers().find(|&number| number != counting);
        if mask.numbers().all(|number| number == counting || Some(number) == other) {
            *mask = Tensor::from_numbers(mask.scalar(), mask.shape(), vec![counting; ids.len()]);
        }
    }
}
