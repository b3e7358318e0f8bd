//! A report as text for a terminal, as Markdown, as HTML and as JSON.

mod html;
mod markdown;
mod plot;
mod tables;

use std::path::Path;

use super::Report;
use crate::error::{Result, error};
use crate::wording;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Html,
    Json,
    Markdown,
}

impl Format {
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_lowercase().as_str() {
            "html" | "htm" => Some(Self::Html),
            "json" => Some(Self::Json),
            "md" | "markdown" => Some(Self::Markdown),
            _ => None,
        }
    }

    pub fn render(self, report: &Report) -> Result<String> {
        let failed = |cause: &dyn std::error::Error| error!("cannot render the report: {cause}");
        match self {
            Self::Html => html::render(report).map_err(|cause| failed(&cause)),
            Self::Json => serde_json::to_string_pretty(report).map(|text| text + "\n").map_err(|cause| failed(&cause)),
            Self::Markdown => Ok(markdown::render(report)),
        }
    }
}

/// A few short tables.
pub fn text(report: &Report) -> String {
    const SHOWN_UNITS: usize = 5;
    let tables = [tables::outputs(report), tables::accuracy(report), tables::costliest(report, SHOWN_UNITS)];
    let shown = tables.iter().filter(|table| !table.rows.is_empty());
    let mut parts: Vec<_> = shown.map(|table| wording::table(&table.with_header(), &table.numeric)).collect();
    let lines: String = tables::sequence_lines(report).iter().map(|line| format!("{line}\n")).collect();
    parts.extend(Some(lines).filter(|lines| !lines.is_empty()));
    parts.extend(tables::warnings_on_figures(report).iter().map(|warning| format!("{warning}\n")));
    parts.join("\n")
}

/// The tables under the line that says what they rest on. `None` without samples.
pub fn figures(report: &Report) -> Option<String> {
    (report.samples > 0).then(|| format!("{}:\n\n{}", sample_line(report), text(report)))
}

/// Such as `2 add, 1 tanh`.
pub fn counted(kinds: &[(String, usize)], if_empty: &str) -> String {
    let kinds: Vec<_> = kinds.iter().map(|(name, count)| format!("{count} {name}")).collect();
    if kinds.is_empty() { if_empty.into() } else { kinds.join(", ") }
}

pub use tables::{float_lines, port_lines, sample_line, size_line, unit_line};
