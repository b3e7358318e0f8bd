//! Decides which entry points a set of samples is for, and whether its samples are runs that carry a state.

use std::path::{Path, PathBuf};

use super::samples::Loader;
use super::{LabelSource, Messages, SampleSource};
use crate::data::{self, Dataset, Purpose, SampleOptions};
use crate::error::{Error, Result, error};
use crate::ir::Function;
use crate::model::Model;
use crate::model::state::{Link, Wiring};
use crate::wording::{count, list};

/// A model, and how its entry points are called.
#[derive(Clone, Copy)]
pub struct Callee<'a> {
    pub model: &'a Model,
    /// `--state`.
    pub links: &'a [Link],
    /// The first entry point is `@main`, or the only one, so samples without a name are its own.
    pub has_default: bool,
}

pub(super) struct EntryLoader<'a> {
    callee: Callee<'a>,
    entries: Vec<Function>,
    wiring: Wiring,
    pub options: SampleOptions,
}

/// An entry point's samples.
struct Assignment {
    entry: usize,
    source: SampleSource,
    /// They have its name; other samples are its only if they fit.
    is_named: bool,
}

impl<'a> EntryLoader<'a> {
    pub fn new(callee: Callee<'a>, options: &SampleOptions) -> Result<Self> {
        let entries = callee.model.entry_functions();
        Ok(Self { wiring: Wiring::find(&entries, callee.links)?, callee, entries, options: options.clone() })
    }

    /// Samples that give every argument are single calls, unless the user has named a state.
    pub fn load(
        &self,
        source: &SampleSource,
        labels: &LabelSource,
        purpose: Purpose,
        messages: &mut Messages,
    ) -> Result<Dataset> {
        let assignments = self.assign(source)?;
        if !self.callee.links.is_empty() {
            return self.runs(&assignments, labels, purpose, messages);
        }
        if self.wiring.is_empty() || matches!(source, SampleSource::Memory(_)) {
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
            runs().or_else(|error| calls().map_err(|_| error))?
        };
        *messages = if samples.wiring().is_some() { of_runs } else { of_calls };
        Ok(samples)
    }

    fn assign(&self, source: &SampleSource) -> Result<Vec<Assignment>> {
        let mut assignments: Vec<Assignment> = Vec::new();
        let mut unnamed = Some(source.clone());
        if let SampleSource::ByEntry(sets) = source {
            unnamed = sets.iter().find(|(name, _)| name.is_none()).map(|(_, path)| SampleSource::Files(path.clone()));
            for (name, path) in sets.iter().filter_map(|(name, path)| Some((name.as_ref()?, path))) {
                let entry = self.entry_named(name, path)?;
                assignments.push(Assignment { entry, source: SampleSource::Files(path.clone()), is_named: true });
            }
        }
        for entry in 0..self.entries.len() {
            if let Some(source) = unnamed.clone().filter(|_| assignments.iter().all(|own| own.entry != entry)) {
                assignments.push(Assignment { entry, source, is_named: false });
            }
        }
        if let Some(source) = unnamed.filter(|_| assignments.iter().all(|own| own.is_named)) {
            return Err(error!("every entry point has samples of its own, so none is left for {source}"));
        }
        assignments.sort_by_key(|own| own.entry);
        Ok(assignments)
    }

    fn entry_named(&self, name: &str, path: &Path) -> Result<usize> {
        self.entries.iter().position(|entry| entry.name == name).ok_or_else(|| {
            let (name, path) = (name.escape_debug(), path.display());
            error!("there is no file `{name}={path}`, and no entry point @{name}")
                .help(format!("the entry points are {}", list(self.entries.iter().map(|entry| &entry.name))))
        })
    }

    fn single_calls(
        &self,
        assignments: &[Assignment],
        labels: &LabelSource,
        messages: &mut Messages,
    ) -> Result<Dataset> {
        let is_for_default = |own: &Assignment| self.callee.has_default && own.entry == 0 && !own.is_named;
        let default_takes_unnamed = assignments.iter().any(is_for_default);
        let (mut sets, mut refusal) = (Vec::new(), None);
        for own in assignments.iter().filter(|own| own.is_named || own.entry == 0 || !default_takes_unnamed) {
            let model = self.callee.model.part(&[own.entry]);
            let mut loader = Loader::new(&model, &self.options, messages);
            let labels = if sets.is_empty() { labels } else { &LabelSource::None };
            let loaded = loader.load(&own.source, labels).and_then(|set| loader.screen(&set).map(|()| set));
            let in_entry = |error: Error| match self.entries.len() {
                1 => error,
                _ => error.note(format!("for @{}", model.function.name)),
            };
            match loaded.map_err(in_entry) {
                Ok(set) => sets.push((own.entry, set, own.is_named)),
                Err(error) if own.is_named || is_for_default(own) => return Err(error),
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
        labels: &LabelSource,
        purpose: Purpose,
        messages: &mut Messages,
    ) -> Result<Dataset> {
        if matches!(labels, LabelSource::Named(_)) {
            return Err(
                error!("--labels cannot be used with carried state").help("leave it out: tokens are their own labels")
            );
        }
        let mut paths = Vec::new();
        for own in assignments {
            match (&own.source, self.wiring.ports[own.entry].has_state()) {
                (SampleSource::Files(path), true) => paths.push((own.entry, path.as_path(), own.is_named)),
                (_, false) if !own.is_named => {}
                _ => {
                    return Err(error!("@{} has no part in the carried state", self.entries[own.entry].name)
                        .help("leave its samples out, and quantize it afterwards with --entry"));
                }
            }
        }
        let (entries, wiring, options, notes) = (&self.entries, &self.wiring, &self.options, &mut messages.notes);
        match &self.texts(assignments)[..] {
            [] => data::open_steps(&paths, entries, wiring, options, notes),
            texts => data::open_text(texts, entries, wiring, purpose, options, notes),
        }
    }

    /// The paths of the samples if those are text to tokenize, each once.
    fn texts<'s>(&self, assignments: &'s [Assignment]) -> Vec<&'s Path> {
        let mut paths: Vec<&PathBuf> = Vec::new();
        for own in assignments {
            if let SampleSource::Files(path) = &own.source
                && !paths.contains(&path)
            {
                paths.push(path);
            }
        }
        let are_text = self.options.tokenizer.is_some() && paths.iter().all(|path| data::holds_text(path));
        paths.into_iter().filter(|_| are_text).map(PathBuf::as_path).collect()
    }

    fn describe_wiring(&self) -> String {
        let Some((entry, ports)) = self.entries.iter().zip(&self.wiring.ports).rfind(|(_, ports)| ports.reads_state())
        else {
            return String::new();
        };
        let keys: Vec<_> = (0..ports.arguments.len()).filter(|&own| ports.arguments[own].is_some()).collect();
        let (first, last) = (entry.argument_key(keys[0]), entry.argument_key(keys[keys.len() - 1]));
        let which = if first == last { first } else { format!("from {first} to {last}") };
        format!(
            "@{} gets {} ({which}) from earlier calls; --state names others",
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
