//! The sentences and tables that every rendering shares, as plain text.

use std::collections::BTreeMap;

use crate::report::channels::LOST_DB;
use crate::report::format::{Accuracy, Metric, OutputReport, PortReport, Report, UnitReport};
use crate::wording::{self, count, decibels, percent};

pub struct Table {
    pub header: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
    /// The columns that hold numbers.
    pub numeric: Vec<usize>,
}

impl Table {
    fn new(
        header: &[&'static str],
        numeric: impl IntoIterator<Item = usize>,
        rows: impl Iterator<Item = Vec<String>>,
    ) -> Self {
        Self { header: header.to_vec(), rows: rows.collect(), numeric: numeric.into_iter().collect() }
    }

    pub fn with_header(&self) -> Vec<Vec<String>> {
        [vec![self.header.iter().map(|&title| title.to_owned()).collect()], self.rows.clone()].concat()
    }
}

/// Three significant digits.
pub fn figure(number: f64) -> String {
    match number.abs() {
        0.0 => "0".into(),
        size if !(1e-4..1e6).contains(&size) => format!("{number:.2e}"),
        size => format!("{number:.*}", (2 - size.log10().floor() as i32).max(0) as usize),
    }
}

pub fn or_dash(value: Option<f64>, spell: fn(f64) -> String) -> String {
    value.map_or("-".into(), spell)
}

pub fn outputs(report: &Report) -> Table {
    let row = |alike: &[OutputReport]| {
        let output = alike.iter().min_by(|a, b| a.sqnr_db.total_cmp(&b.sqnr_db)).unwrap_or(&alike[0]);
        let name = match alike {
            [first, .., last] => format!("worst of {} to {}", first.name, last.name),
            _ => output.name.clone(),
        };
        let worst = output
            .worst_channel
            .filter(|worst| worst.has_enough_values)
            .map(|worst| format!("{} at {} of axis {}", decibels(worst.sqnr_db), worst.index, worst.axis));
        let figures = [
            decibels(output.sqnr_db),
            format!("{:.5}", output.cosine),
            figure(output.max_error),
            or_dash(output.kl, figure),
            or_dash(output.agreement, percent),
        ];
        [&[name], &figures[..], &[worst.unwrap_or("-".into())]].concat()
    };
    Table::new(
        &["Output", "SQNR", "Cosine", "Max error", "KL", "Agreement", "Worst channel"],
        1..6,
        lines_of(&report.outputs).into_iter().map(row),
    )
}

/// Many outputs of one type in a row, as those of a cache are, share a line.
fn lines_of(outputs: &[OutputReport]) -> Vec<&[OutputReport]> {
    const FEWEST_SHARING: usize = 5;
    let runs = outputs.chunk_by(|a, b| a.ty == b.ty);
    runs.flat_map(|run| run.chunks(if run.len() < FEWEST_SHARING { 1 } else { run.len() })).collect()
}

/// The figures of a language model and of a carried state, a sentence each.
pub fn sequence_lines(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(language) = &report.language {
        let spell = |value: f64, interval: Option<[f64; 2]>| match interval {
            Some([low, high]) => format!("{value:.2} ({low:.2} to {high:.2})"),
            None => format!("{value:.2}"),
        };
        let float = spell(language.perplexity_float, language.perplexity_float_interval);
        let quantized = spell(language.perplexity_quantized, language.perplexity_quantized_interval);
        lines.push(format!("Perplexity: {float} in float, {quantized} quantized"));
        let (mean, tail, agreement) =
            (figure(language.kl_mean), figure(language.kl_p99), percent(language.top_token_agreement));
        let tokens = count(language.tokens, "token");
        lines.push(format!(
            "KL: {mean} on average, {tail} at the 99th percentile; the top token agrees on {agreement} of {tokens}"
        ));
    }
    if let Some(state) = &report.state {
        let size = state.bytes_per_token.map_or(String::new(), |bytes| format!(", {bytes} bytes per token"));
        lines.push(format!(
            "State: {}{size}; {} at the end of a run",
            wording::list(&state.types),
            decibels(state.sqnr_db)
        ));
    }
    lines
}

impl Accuracy {
    pub fn title(&self) -> &'static str {
        match self.metric {
            Metric::Top1 => "top-1",
            Metric::Top5 => "top-5",
            Metric::Perplexity => "perplexity",
        }
    }

    pub fn spell(&self, score: f64) -> String {
        if self.metric == Metric::Perplexity { format!("{score:.2}") } else { percent(score) }
    }

    /// In points for a share, and as it is for perplexity.
    pub fn spell_change(&self, change: f64) -> String {
        format!("{:+.2}", if self.metric == Metric::Perplexity { change } else { 100.0 * change })
    }

    fn judgement(&self) -> &'static str {
        let is_worse = (self.difference > 0.0) == (self.metric == Metric::Perplexity);
        if self.is_noise {
            "within noise"
        } else if is_worse {
            "a real loss"
        } else {
            "a real gain"
        }
    }
}

pub fn accuracy(report: &Report) -> Table {
    let row = |score: &Accuracy| {
        let [low, high] = score.interval.map(|end| score.spell_change(end));
        let (float, quantized, change) =
            (score.spell(score.float), score.spell(score.quantized), score.spell_change(score.difference));
        vec![
            score.title().into(),
            float,
            quantized,
            change,
            format!("{low} to {high}"),
            format!("{} (p = {:.2})", score.judgement(), score.p_value),
        ]
    };
    Table::new(
        &["Accuracy", "Float", "Quantized", "Change", "95% interval", "Verdict"],
        1..5,
        report.accuracy.iter().map(row),
    )
}

pub const UNIT_HEADER: [&str; 8] =
    ["Unit", "Layer", "Setting", "Effect on output", "Own error", "Accumulated", "From weights", "Clipped"];

pub fn unit_row(unit: &UnitReport) -> Vec<String> {
    let mut row = vec![unit.name.clone(), unit.layer.clone().unwrap_or("-".into()), unit.setting.clone()];
    row.extend([unit.effect_db, unit.sqnr_db, unit.accumulated_sqnr_db].map(|ratio| or_dash(ratio, decibels)));
    row.push(or_dash(unit.weight_share, |share| format!("{:.0}%", 100.0 * share)));
    row.push(or_dash(unit.clipped_share, |share| format!("{:.3}%", 100.0 * share)));
    row
}

pub fn costliest(report: &Report, most: usize) -> Table {
    Table::new(&UNIT_HEADER, 3..8, report.ranked_units().into_iter().take(most).map(unit_row))
}

pub fn all_units(report: &Report) -> Table {
    Table::new(&UNIT_HEADER, 3..8, report.units.iter().map(unit_row))
}

fn float_units_by_reason(report: &Report) -> BTreeMap<&str, Vec<&str>> {
    let mut by_reason: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for unit in &report.units {
        if let Some(reason) = &unit.float_reason {
            by_reason.entry(reason).or_default().push(&unit.name);
        }
    }
    by_reason
}

pub fn float_units(report: &Report) -> Table {
    let rows = float_units_by_reason(report).into_iter().map(|(reason, names)| vec![names.join(", "), reason.into()]);
    Table::new(&["Units left float", "Because"], [], rows)
}

pub fn float_lines(report: &Report) -> impl Iterator<Item = String> {
    float_units_by_reason(report)
        .into_iter()
        .map(|(reason, names)| wording::printable(&format!("  {}: {reason}", wording::list(&names))))
}

pub fn changed_samples(report: &Report) -> Table {
    let rows = report
        .changed_samples
        .iter()
        .map(|sample| vec![sample.name.clone(), decibels(sample.sqnr_db), or_dash(sample.agreement, percent)]);
    Table::new(&["Sample", "SQNR", "Agreement"], 1..3, rows)
}

pub fn search(report: &Report) -> Table {
    let mut rows = Vec::new();
    let Some(search) = &report.search else { return Table::new(&[], 0..0, rows.into_iter()) };
    let has_kl = search.curve.iter().any(|point| point.kl.is_some());
    for (position, point) in search.curve.iter().enumerate().filter(|(_, point)| point.is_measured || has_kl) {
        let mark = match position == search.chosen {
            true => "chosen",
            false if point.is_measured => "",
            false => "predicted",
        };
        let mut row = vec![point.raised_units.to_string(), wording::bytes(point.weight_bytes), decibels(point.sqnr_db)];
        row.extend(point.kl.map(figure));
        row.push(mark.into());
        rows.push(row);
    }
    let header: &[_] =
        if has_kl { &["Units raised", "Weights", "SQNR", "KL", ""] } else { &["Units raised", "Weights", "SQNR", ""] };
    Table::new(header, 0..header.len() - 1, rows.into_iter())
}

/// The answer to "how much did I lose?", in one sentence.
pub fn verdict(report: &Report) -> String {
    let Some(output) = report.scored_outputs().min_by(|a, b| a.sqnr_db.total_cmp(&b.sqnr_db)) else {
        return "Accuracy was not measured, since there were no samples.".into();
    };
    let subject =
        if report.outputs.len() > 1 { format!("The worst output, {},", output.name) } else { "The output".into() };
    let fidelity = match output.sqnr_db {
        f64::INFINITY => "is unchanged".into(),
        f64::NEG_INFINITY => "is lost".into(),
        ratio => {
            let agreement =
                output.agreement.map(|share| format!(" and agrees with the float model on {}", percent(share)));
            format!("keeps {}{}", decibels(ratio), agreement.unwrap_or_default())
        }
    };
    let Some(score) = report.accuracy.first() else { return format!("{subject} {fidelity}.") };
    let (float, quantized) = (score.spell(score.float), score.spell(score.quantized));
    let change = if float == quantized {
        format!("stays at {float}")
    } else {
        format!("goes from {float} to {quantized}: {}", score.judgement())
    };
    format!("The {} {change}. {subject} {fidelity}.", score.title())
}

/// What the headline figures would hide.
pub fn warnings(report: &Report) -> Vec<String> {
    let lost_parts = report.warnings_of_lost_parts().map(|warning| warning + ".");
    warnings_on_figures(report).into_iter().chain(lost_parts).collect()
}

/// Those that a job does not give as warnings of its own.
pub fn warnings_on_figures(report: &Report) -> Vec<String> {
    /// With fewer labels, even a good model may look like chance.
    const ENOUGH_LABELS: usize = 20;
    let mut warnings = Vec::new();
    if let Some(sample) = &report.nan_sample {
        warnings.push(format!(
            "The float model gives a NaN on {}. The figures leave such values out.",
            wording::printable(sample)
        ));
    }
    if report.accuracy.first().is_some_and(|score| score.is_at_chance && score.observations >= ENOUGH_LABELS) {
        warnings.push("The float model does no better than chance. Check the labels and their order.".to_owned());
    }
    warnings.extend(report.outputs.iter().filter_map(output_warning));
    warnings
}

fn output_warning(output: &OutputReport) -> Option<String> {
    let name = &output.name;
    if output.non_finite > 0 {
        let values = count(output.non_finite as usize, "value");
        return Some(format!("{name}: {values} are infinite or NaN in one model only."));
    }
    (output.is_float && output.sqnr_db < LOST_DB).then(|| format!("{name} is mostly noise."))
}

/// One line for each input and output of a .tflite file.
pub fn port_lines(ports: &[PortReport]) -> Vec<String> {
    let has_one_signature = ports.iter().all(|port| port.signature == ports[0].signature);
    let line = |port: &PortReport| {
        let owner = if has_one_signature { String::new() } else { format!(" of {}", port.signature) };
        let grid = port.scale.zip(port.zero_point).map(|(scale, zero)| format!(", scale {scale}, zero point {zero}"));
        let PortReport { direction, name, ty, shape, .. } = port;
        wording::printable(&format!("{direction} `{name}`{owner}: {ty}{shape:?}{}", grid.unwrap_or_default()))
    };
    ports.iter().map(line).collect()
}

pub fn size_line(report: &Report) -> String {
    let share = percent(report.weight_bytes as f64 / report.float_weight_bytes.max(1) as f64);
    format!(
        "Weights: {} -> {} ({share})",
        wording::bytes(report.float_weight_bytes),
        wording::bytes(report.weight_bytes)
    )
}

pub fn unit_line(report: &Report) -> String {
    let mut presets: BTreeMap<&str, usize> = BTreeMap::new();
    for unit in report.units.iter().filter(|unit| unit.float_reason.is_none()) {
        *presets.entry(&unit.preset).or_default() += 1;
    }
    let quantized: usize = presets.values().sum();
    let counted: Vec<_> = presets.iter().map(|(preset, number)| format!("{number} {preset}")).collect();
    let kinds = match presets.keys().collect::<Vec<_>>()[..] {
        [] => String::new(),
        [only] => format!(" ({only})"),
        _ => format!(" ({})", counted.join(", ")),
    };
    wording::printable(&format!("Units: {quantized} quantized{kinds}, {} left float", report.units.len() - quantized))
}

pub fn sample_line(report: &Report) -> String {
    if report.evaluated_on_calibration_samples {
        return format!("Measured on {}, which flatter the model", count(report.samples, "calibration sample"));
    }
    format!("Measured on {}", count(report.samples, "sample"))
}

/// The suggested rules, ready to paste.
pub fn rules(report: &Report) -> String {
    let rules = report.suggestions.iter().enumerate().map(|(position, suggestion)| {
        let company = if position == 0 { "" } else { " with the rules above" };
        format!("# {:+.1} dB at the output{company}\n{}", suggestion.gain_db, suggestion.rule)
    });
    rules.collect::<Vec<_>>().join("\n")
}
