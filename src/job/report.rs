//! A report as callers get it, and its files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Messages;
use super::context::Context;
use super::files::{self, OutputFile, OutputKind};
use crate::error::{Result, error};
use crate::report::render::{self, Format};
use crate::{flag, report};

/// What a quantized model has lost. `docs/reports.md` explains each figure.
#[derive(Clone, Debug)]
pub struct Report {
    pub(crate) figures: report::Report,
    pub(super) messages: Messages,
    pub(super) kept_files: Arc<[PathBuf]>,
}

impl Report {
    /// Signal over noise at the worst output; `None` without samples.
    pub fn sqnr_db(&self) -> Option<f64> {
        (self.figures.samples > 0).then(|| self.figures.sqnr_db())
    }

    /// The size of the quantized model's constants, scales included.
    pub fn weight_bytes(&self) -> u64 {
        self.figures.weight_bytes
    }

    /// How the samples were read, and what was decided.
    pub fn notes(&self) -> &[String] {
        &self.messages.notes
    }

    /// What may have spoiled the result, and the options that had no effect.
    pub fn warnings(&self) -> &[String] {
        &self.messages.warnings
    }

    /// Why the quantized model should not be used, if it should not. The command line exits with 3 then.
    pub fn failure(&self) -> Option<&str> {
        self.messages.shortfalls.first().map(String::as_str)
    }

    /// The same for all reasons.
    pub fn shortfalls(&self) -> &[String] {
        &self.messages.shortfalls
    }

    /// The few lines and tables that the command line closes with.
    pub fn to_text(&self) -> String {
        let mut lines = vec![render::unit_line(&self.figures)];
        lines.extend(render::float_lines(&self.figures));
        lines.push(render::size_line(&self.figures));
        lines.extend(render::figures(&self.figures));
        lines.extend(self.figures.verified.as_ref().map(report::Verified::line));
        lines.join("\n")
    }

    /// Every figure, as `schemas/report.schema.json` describes.
    pub fn to_json(&self) -> Result<String> {
        Format::Json.render(&self.figures)
    }

    /// For a pull request.
    pub fn to_markdown(&self) -> Result<String> {
        Format::Markdown.render(&self.figures)
    }

    /// One page that needs no network.
    pub fn to_html(&self) -> Result<String> {
        Format::Html.render(&self.figures)
    }

    /// Writes an .html, .json or .md file, but never over an input of the job.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let text = format_of(path.as_ref())?.render(&self.figures)?;
        files::save(path.as_ref(), OutputKind::Report, text.as_bytes(), &self.kept_files)
    }
}

impl Report {
    /// For a file that is made of the result that `earlier` is about, and may be the very same.
    pub(super) fn continue_from(&mut self, earlier: &Self, is_same_file: bool) {
        let Messages { notes, warnings, shortfalls, .. } = earlier.messages.clone();
        self.messages.notes = notes;
        self.messages.warnings.splice(..0, warnings);
        self.messages.shortfalls.splice(..0, shortfalls);
        self.figures.notes = self.messages.all();
        if is_same_file {
            self.figures.verified = self.figures.verified.take().or(earlier.figures.verified.clone());
        }
    }
}

fn format_of(path: &Path) -> Result<Format> {
    let refusal = || error!("cannot write {}: a report's name ends in .html, .json or .md", path.display()).of_usage();
    Format::of(path).ok_or_else(refusal)
}

/// The report files of one job.
pub(super) struct ReportFiles(Vec<(OutputFile, Format)>);

impl ReportFiles {
    pub fn claim(context: &mut Context) -> Result<Self> {
        let mut files = Vec::new();
        for path in &context.options.evaluation.report {
            let format = format_of(path)?;
            files.push((context.outputs.claim(path, OutputKind::Report)?, format));
        }
        Ok(Self(files))
    }

    /// Adds the job's messages to `figures` and the other way round, and writes the files.
    pub fn finish(mut self, mut figures: report::Report, context: &mut Context) -> Result<Report> {
        let messages = &mut context.messages;
        messages.uses(&[flag::REPORT, flag::MEASURE_UNITS]);
        messages.notes.append(&mut figures.notes);
        messages.warn_of_unused(context.options);
        figures.notes = messages.all();
        figures.notes.extend(figures.verified.as_ref().map(report::Verified::line));
        messages.warnings.extend(figures.warnings_of_lost_parts());
        for (file, format) in &mut self.0 {
            file.write_bytes(format.render(&figures)?)?;
        }
        self.0.into_iter().try_for_each(|(file, _)| file.finish())?;
        Ok(Report { figures, messages: context.messages.clone(), kept_files: context.kept_files() })
    }
}
