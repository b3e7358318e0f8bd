//! A report as one page that needs no network. The template escapes every name.

use askama::Template;

use super::plot::{self, Bars, Plot};
use super::tables::{self, Table, figure};
use crate::report::format::{OperandReport, Report, UnitReport};
use crate::wording;

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    report: &'a Report,
    verdict: String,
    tiles: Vec<Tile>,
    notes: Vec<String>,
    depth: Option<Plot>,
    curve: Option<Plot>,
    rules: String,
    units: Vec<UnitRow<'a>>,
    accuracy: Table,
    outputs: Table,
    float_units: Table,
    changed_samples: Table,
}

struct Tile {
    title: String,
    value: String,
    detail: String,
}

struct UnitRow<'a> {
    unit: &'a UnitReport,
    /// The text of each cell after the name, and the number that it sorts by.
    cells: Vec<(String, Option<f64>)>,
    is_suggested: bool,
    operands: Vec<Operand<'a>>,
}

struct Operand<'a> {
    role: &'static str,
    ty: &'a str,
    range: Option<String>,
    bars: Option<Bars>,
}

pub fn render(report: &Report) -> askama::Result<String> {
    Page {
        report,
        verdict: tables::verdict(report),
        tiles: tiles(report),
        notes: [tables::warnings(report), tables::port_lines(&report.ports), report.notes.clone()].concat(),
        depth: plot::error_by_depth(report),
        curve: report.search.as_ref().and_then(plot::search_curve),
        rules: tables::rules(report),
        units: report.units.iter().map(|unit| unit_row(report, unit)).collect(),
        accuracy: tables::accuracy(report),
        outputs: tables::outputs(report),
        float_units: tables::float_units(report),
        changed_samples: tables::changed_samples(report),
    }
    .render()
}

fn tiles(report: &Report) -> Vec<Tile> {
    let mut tiles = Vec::new();
    if let Some(score) = report.accuracy.first() {
        let detail = format!("float: {}", score.spell(score.float));
        tiles.push(Tile { title: score.title().into(), value: score.spell(score.quantized), detail });
    }
    if let Some(output) = report.outputs.first() {
        tiles.push(Tile {
            title: "SQNR".into(),
            value: wording::decibels(report.sqnr_db()),
            detail: output.kl.map_or(String::new(), |kl| format!("KL: {}", figure(kl))),
        });
    }
    let detail = format!("float: {}", wording::bytes(report.float_weight_bytes));
    tiles.push(Tile { title: "weights".into(), value: wording::bytes(report.weight_bytes), detail });
    let float = report.units.iter().filter(|unit| unit.float_reason.is_some()).count();
    let detail = format!("{float} left float");
    tiles.push(Tile { title: "units quantized".into(), value: (report.units.len() - float).to_string(), detail });
    tiles
}

fn unit_row<'a>(report: &Report, unit: &'a UnitReport) -> UnitRow<'a> {
    let keys =
        [None, None, unit.effect_db, unit.sqnr_db, unit.accumulated_sqnr_db, unit.weight_share, unit.clipped_share];
    let roles: &[_] = if unit.operands.len() == 1 { &["Table"] } else { &["Left operand", "Right operand"] };
    let operand = |(operand, &role): (&'a OperandReport, &&'static str)| Operand {
        role,
        ty: &operand.ty,
        range: operand.range.map(|[min, max]| format!("{} to {}", figure(min.into()), figure(max.into()))),
        bars: operand.histogram.as_ref().map(|histogram| plot::bars(histogram, operand.range)),
    };
    UnitRow {
        unit,
        cells: tables::unit_row(unit)
            .into_iter()
            .skip(1)
            .zip(keys.map(|key| key.map(|key| key.clamp(-1e9, 1e9))))
            .collect(),
        is_suggested: report.suggestions.iter().any(|suggestion| suggestion.unit == unit.name),
        operands: unit.operands.iter().zip(roles).map(operand).collect(),
    }
}
