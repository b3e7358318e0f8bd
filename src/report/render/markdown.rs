//! A report for a pull request.

use super::tables::{self, Table};
use crate::report::Report;
use crate::wording;

const COSTLIEST_UNITS: usize = 10;

pub fn render(report: &Report) -> String {
    let mut parts = vec![format!("# Quantization report: {}", escape(&report.quantized_model))];
    parts.push(format!("**{}**", escape(&tables::verdict(report))));
    let facts = [
        format!("Float model: {}", report.float_model),
        tables::size_line(report),
        tables::unit_line(report),
        tables::sample_line(report),
    ];
    let lines = facts
        .into_iter()
        .chain(tables::sequence_lines(report))
        .chain(tables::port_lines(&report.ports))
        .chain(tables::warnings(report))
        .chain(report.notes.iter().cloned());
    parts.push(lines.map(|line| format!("- {}", escape(&line))).collect::<Vec<_>>().join("\n"));

    let rules = tables::rules(report);
    let sections = [
        ("How much was lost", vec![table(&tables::accuracy(report)), table(&tables::outputs(report))]),
        ("Mixed precision", vec![table(&tables::search(report))]),
        ("Where", vec![table(&tables::costliest(report, COSTLIEST_UNITS)), table(&tables::float_units(report))]),
        ("What to change", vec![if rules.is_empty() { rules } else { format!("```toml\n{rules}```") }]),
        ("Samples that changed most", vec![table(&tables::changed_samples(report))]),
    ];
    for (title, mut bodies) in sections {
        bodies.retain(|body| !body.is_empty());
        if !bodies.is_empty() {
            parts.push(format!("## {title}\n\n{}", bodies.join("\n\n")));
        }
    }
    if report.units.len() > COSTLIEST_UNITS {
        parts.push(format!(
            "<details><summary>All units</summary>\n\n{}\n\n</details>",
            table(&tables::all_units(report))
        ));
    }
    parts.join("\n\n") + "\n"
}

fn table(table: &Table) -> String {
    if table.rows.is_empty() {
        return String::new();
    }
    let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
    let rule =
        (0..table.header.len()).map(|column| if table.numeric.contains(&column) { "---:" } else { "---" }.to_owned());
    let mut lines: Vec<_> =
        table.with_header().iter().map(|row| line(row.iter().map(|cell| escape(cell)).collect())).collect();
    lines.insert(1, line(rule.collect()));
    lines.join("\n")
}

/// An underscore inside a word starts no emphasis, so names such as `conv_0` stay as they are.
fn escape(text: &str) -> String {
    let characters: Vec<_> = wording::printable(text).chars().collect();
    let is_word = |position: Option<usize>| {
        position.and_then(|position| characters.get(position)).is_some_and(|c| c.is_alphanumeric())
    };
    let escaped = characters.iter().enumerate().map(|(position, &character)| match character {
        '<' => "&lt;".into(),
        '&' => "&amp;".into(),
        '_' if is_word(position.checked_sub(1)) && is_word(Some(position + 1)) => "_".into(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '@' | '#' => format!("\\{character}"),
        _ => character.to_string(),
    });
    escaped.collect()
}
