//! Decides which entry points a set of samples is for, and whether its samples are runs that carry a state.

use super::Messages;
use super::samples::{LabelSource, Loader};
use crate::data::{self, Dataset, Purpose, SampleKind, SampleOptions};
use crate::error::{Error, Result, error};
use crate::flag::{self, ENTRY, LABELS, STATE};
use crate::ir::Function;
use crate::model::Model;
use crate::model::state::Wiring;
use crate::options::{InputFile, Options, Samples};
use crate::wording::{count, list};

pub(super) struct EntryLoader<'a> {
    model: &'a Model,
    /// The first entry point is `@main`, or the only one, so samples without a name are its own.
    has_default: bool,
    /// The user has said what is carried from call to call.
    has_links: bool,
    entries: Vec<Function>,
    wiring: Wiring,
    pub options: SampleOptions,
}

/// An entry point's samples.
struct Assignment<'a> {
    entry: usize,
    source: &'a InputFile,
    /// They have its name; other samples are its only if they fit.
    is_named: bool,
}

impl<'a> EntryLoader<'a> {
    pub fn new(model: &'a Model, has_default: bool, options: &Options) -> Result<Self> {
        let (entries, links) = (model.entry_functions(), &options.carried.state);
        Ok(Self {
            model,
            has_default: has_default || !model.is_joined(),
            has_links: !links.is_empty(),
            wiring: Wiring::find(&entries, links)?,
            entries,
            options: SampleOptions {
                extra_text: options.extra_calib.clone(),
                has_narrow_state: options.quantize_state,
                ..SampleOptions::new(&options.reading)
            },
        })
    }

    /// Samples that give every argument are single calls, unless the user has named a state.
    pub fn load(
        &self,
        sets: &[Samples],
        labels: LabelSource,
        purpose: Purpose,
        messages: &mut Messages,
    ) -> Result<Dataset> {
        let assignments = self.assign(sets)?;
        if self.has_links {
            return self.runs(&assignments, labels, purpose, messages);
        }
        if self.wiring.is_empty() {
            return self.single_calls(&assignments, labels, messages);
        }

        let (mut of_calls, mut of_runs) = (messages.clone(), messages.clone());
        of_runs.notes.push(self.describe_wiring());
        let mut calls = || self.single_calls(&assignments, labels, &mut of_calls);
        let mut runs = || self.runs(&assignments, labels, purpose, &mut of_runs);
        let samples = if self.texts(&assignments).is_empty() {
            match calls() {
                Ok(calls) if calls.entries().len() == self.entries.len() => calls,
                // Samples for an encoder and its decoder also fit the encoder alone.
                Ok(calls) => runs().ok().filter(|runs| runs.entries().len() > calls.entries().len()).unwrap_or(calls),
                Err(error) => runs().map_err(|other| more_telling(error, other))?,
            }
        } else {
            match runs() {
                // A bad row is no sign that the model has no state, and a scorer shows that it has.
                Err(error) if error.line().is_none() && self.wiring.scorer.is_none() => calls().map_err(|_| error)?,
                runs => runs?,
            }
        };
        *messages = if samples.wiring().is_some() { of_runs } else { of_calls };
        Ok(samples)
    }

    fn assign<'s>(&self, sets: &'s [Samples]) -> Result<Vec<Assignment<'s>>> {
        let mut assignments = Vec::new();
        for set in sets {
            if let Some(name) = &set.entry {
                assignments.push(Assignment {
                    entry: self.entry_named(name, &set.file)?,
                    source: &set.file,
                    is_named: true,
                });
            }
        }
        if let Some(Samples { file: source, .. }) = sets.iter().find(|set| set.entry.is_none()) {
            let has_none = |&entry: &usize| assignments.iter().all(|named| named.entry != entry);
            let others: Vec<_> = (0..self.entries.len()).filter(has_none).collect();
            if others.is_empty() {
                return Err(error!("every entry point has samples of its own, so none is left for {source}"));
            }
            assignments.extend(others.into_iter().map(|entry| Assignment { entry, source, is_named: false }));
        }
        assignments.sort_by_key(|assignment| assignment.entry);
        Ok(assignments)
    }

    fn entry_named(&self, name: &str, file: &InputFile) -> Result<usize> {
        self.entries.iter().position(|entry| entry.name == name).ok_or_else(|| {
            let name = name.escape_debug();
            error!("there is no file `{name}={file}`, and no entry point @{name}")
                .help(format!("the entry points are {}", list(self.entries.iter().map(|entry| &entry.name))))
        })
    }

    fn single_calls(
        &self,
        assignments: &[Assignment],
        labels: LabelSource,
        messages: &mut Messages,
    ) -> Result<Dataset> {
        let is_for_default =
            |assignment: &Assignment| self.has_default && assignment.entry == 0 && !assignment.is_named;
        let default_takes_unnamed = assignments.iter().any(is_for_default);
        let (mut sets, mut refusal) = (Vec::new(), None);
        for assignment in assignments
            .iter()
            .filter(|assignment| assignment.is_named || assignment.entry == 0 || !default_takes_unnamed)
        {
            let model = self.model.part(&[assignment.entry]);
            let mut loader = Loader::new(&model, &self.options, messages);
            let labels = if sets.is_empty() { labels } else { LabelSource::None };
            let loaded = loader.load(assignment.source, labels).and_then(|set| loader.screen(&set).map(|()| set));
            let in_entry = |error: Error| match self.entries.len() {
                1 => error,
                _ => error.note(format!("for @{}", model.function.name)),
            };
            match loaded.map_err(in_entry) {
                Ok(set) => sets.push((assignment.entry, set, assignment.is_named)),
                Err(error) if assignment.is_named || is_for_default(assignment) => return Err(error),
                Err(error) => _ = refusal.get_or_insert(error),
            }
        }
        if let Some(error) = refusal.filter(|_| sets.iter().all(|(.., is_named)| *is_named)) {
            return Err(error);
        }
        let mut sets: Vec<_> = sets.into_iter().map(|(entry, set, _)| (entry, set)).collect();
        Ok(if matches!(sets[..], [(0, _)]) { sets.remove(0).1 } else { Dataset::side_by_side(&self.entries, sets) })
    }

    fn runs(
        &self,
        assignments: &[Assignment],
        labels: LabelSource,
        purpose: Purpose,
        messages: &mut Messages,
    ) -> Result<Dataset> {
        if matches!(labels, LabelSource::Named(_)) {
            return Err(
                error!("{LABELS} cannot be used with carried state").help("leave it out: tokens are their own labels")
            );
        }
        let mut paths = Vec::new();
        for assignment in assignments {
            match self.wiring.ports[assignment.entry].has_state() {
                true => paths.push((assignment.entry, assignment.source, assignment.is_named)),
                false if !assignment.is_named || self.wiring.scorer == Some(assignment.entry) => {}
                false => {
                    return Err(error!("@{} has no part in the carried state", self.entries[assignment.entry].name)
                        .help(format!("leave its samples out, and quantize it afterwards with {ENTRY}")));
                }
            }
        }
        let (entries, wiring, options, notes) = (&self.entries, &self.wiring, &self.options, &mut messages.notes);
        let samples = match &self.texts(assignments)[..] {
            [] => data::open_steps(&paths, entries, wiring, options, notes)?,
            texts => data::open_text(texts, entries, wiring, purpose, options, notes)?,
        };
        if samples.kind() == SampleKind::Text {
            messages.uses(&[flag::CHAT_TEMPLATE]);
            messages.uses(if purpose == Purpose::Calibration { &[flag::EXTRA_CALIB] } else { &[] });
        }
        messages.uses(samples.kind().options());
        messages.uses(&[flag::STATE]);
        Ok(samples)
    }

    /// The sets of samples if those are text to tokenize, each once.
    fn texts<'s>(&self, assignments: &[Assignment<'s>]) -> Vec<&'s InputFile> {
        let mut sets: Vec<&InputFile> = Vec::new();
        for assignment in assignments {
            if sets.iter().all(|set| set.name() != assignment.source.name()) {
                sets.push(assignment.source);
            }
        }
        // Rows of token ids need no tokenizer.
        let may_be_tokens = self.options.reading.tokenizer.is_some()
            || self.wiring.scorer.is_some()
            || sets.iter().all(|set| set.name().extension() == Some("jsonl".as_ref()));
        let are_text = may_be_tokens && sets.iter().all(|set| data::holds_text(set));
        if are_text { sets } else { Vec::new() }
    }

    fn describe_wiring(&self) -> String {
        let Some((entry, ports)) = self.entries.iter().zip(&self.wiring.ports).rfind(|(_, ports)| ports.reads_state())
        else {
            return String::new();
        };
        let keys: Vec<_> = (0..ports.arguments.len()).filter(|&place| ports.arguments[place].is_some()).collect();
        let (first, last) = (entry.argument_key(keys[0]), entry.argument_key(keys[keys.len() - 1]));
        let which = if first == last { first } else { format!("from {first} to {last}") };
        format!(
            "@{} gets {} ({which}) from earlier calls; {STATE} names others",
            entry.name,
            count(keys.len(), "argument")
        )
    }
}

/// Of the errors from reading samples as single calls, and as runs.
fn more_telling(of_calls: Error, of_runs: Error) -> Error {
    if of_calls.message() == of_runs.message() {
        return of_calls;
    }
    of_calls.note(format!("nor are they steps with a carried state: {}", of_runs.message()))
}
