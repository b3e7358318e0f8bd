//! What a hosted job has said so far, in place of a terminal.

use std::any::Any;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::Serialize;

use crate::error::Result;
use crate::job::Messages;
use crate::progress::Progress;
use crate::report::render::{self, Format};
use crate::report::{Report, Verified};

/// The job's threads write it, and the host reads it.
///
/// A thread that is refused memory stops for good, so none holds a lock here while it makes anything large.
#[derive(Default)]
pub struct Transcript {
    record: Mutex<Record>,
    ended: Condvar,
    stage: Mutex<(String, usize)>,
    finished_steps: AtomicUsize,
}

#[derive(Default, Serialize)]
struct Record {
    ending: Option<Ending>,
    /// What the command would have written to stdout.
    printed: Vec<String>,
    notes: Vec<String>,
    warnings: Vec<String>,
    shortfalls: Vec<String>,
    report: Option<RenderedReport>,
    verified: Option<Verified>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case", tag = "kind", content = "cause")]
pub enum Ending {
    Done,
    Failed(String),
    Panicked(String),
    OutOfMemory,
}

impl Ending {
    pub fn of_panic(payload: &(dyn Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Self::Panicked(text.unwrap_or("no cause was given").to_owned())
    }
}

#[derive(Serialize)]
struct RenderedReport {
    json: String,
    html: String,
    markdown: String,
    text: String,
    /// At the worst output. JSON has no infinity, so it is text.
    sqnr_db: Option<String>,
}

impl Transcript {
    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn print(&self, text: String) {
        self.record().printed.push(text);
    }

    pub fn warn(&self, warning: String) {
        self.record().warnings.push(warning);
    }

    pub fn tell(&self, messages: Messages) {
        let mut record = self.record();
        record.notes.extend(messages.notes.into_iter().chain(messages.verdicts));
        record.warnings.extend(messages.warnings);
        record.shortfalls.extend(messages.shortfalls);
    }

    pub fn keep_verified(&self, verified: Verified) {
        self.record().verified = Some(verified);
    }

    pub fn keep(&self, report: &Report) -> Result<()> {
        let mut lines = vec![render::unit_line(report)];
        lines.extend(render::float_lines(report));
        lines.push(render::size_line(report));
        lines.extend(super::summary::figures(report));
        lines.extend(report.verified.as_ref().map(Verified::line));
        let rendered = RenderedReport {
            json: Format::Json.render(report)?,
            html: Format::Html.render(report)?,
            markdown: Format::Markdown.render(report)?,
            text: lines.join("\n"),
            sqnr_db: (report.samples > 0).then(|| report.sqnr_db().to_string()),
        };
        self.record().report = Some(rendered);
        Ok(())
    }

    /// The first ending stands.
    pub fn end(&self, ending: Ending) {
        self.record().ending.get_or_insert(ending);
        self.ended.notify_all();
    }

    /// All of it as JSON, if the job ends within `patience`.
    pub fn wait(&self, patience: Duration) -> Option<String> {
        let waited = self.ended.wait_timeout_while(self.record(), patience, |record| record.ending.is_none());
        let (record, _) = waited.unwrap_or_else(PoisonError::into_inner);
        record.ending.is_some().then(|| serde_json::json!(*record).to_string())
    }

    pub fn progress(&self) -> (String, usize, usize) {
        let (name, steps) = self.stage.lock().unwrap_or_else(PoisonError::into_inner).clone();
        (name, self.finished_steps.load(Ordering::Relaxed).min(steps), steps)
    }
}

impl Progress for Transcript {
    fn begin(&self, stage: &str, steps: usize) {
        let stage = (stage.to_owned(), steps);
        self.finished_steps.store(0, Ordering::Relaxed);
        *self.stage.lock().unwrap_or_else(PoisonError::into_inner) = stage;
    }

    fn advance(&self) {
        self.finished_steps.fetch_add(1, Ordering::Relaxed);
    }
}
