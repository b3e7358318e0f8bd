//! `quantize inspect`.

use serde::Serialize;

use super::args::Inspect;
use super::console::Console;
use super::{Status, modules};
use crate::error::{Result, error};
use crate::ir::Type;
use crate::job::{self, Messages, SpecFile};
use crate::model::units::{Unit, marks};
use crate::options::spec::{self, Setting};
use crate::transform::Loops;
use crate::wording::{self, percent};

#[derive(Serialize)]
struct Listing {
    version: u32,
    units: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    op: &'static str,
    layer: Option<String>,
    weight_shape: Option<Vec<usize>>,
    /// `null` for a dynamic axis.
    result_shape: Vec<Option<usize>>,
    weight_share: f64,
    flops_share: f64,
    preset: String,
    setting: String,
}

pub fn run(args: &Inspect, console: &Console) -> Result<Status> {
    let (file, flags) = (args.settings.read_spec()?, args.settings.flags(None));
    let mut messages = Messages::default();
    let text = modules::with_module(&args.model, |module| {
        let network = args.source.options().whole_network(module, Loops::AsLayers, &mut messages)?;
        let spec = SpecFile::restate(file.as_ref(), &network, &mut messages)?.spec;
        let (units, settings) = (&network.units, spec.resolve(&flags, &network.units)?);
        messages.warnings.extend(job::idle_settings(&flags, &spec, units, &settings));
        if network.model.function.operations().iter().any(|op| op.attribute(marks::BITS).is_some()) {
            let warning = "the module is quantized already, and the settings shown are those that the flags ask for; \
                           `quantize compare --report` lists its own";
            messages.warnings.push(warning.into());
        }
        if args.spec_template {
            return spec::template(units, &settings, spec.is_full_integer());
        }
        let rows = rows(units, &settings.units);
        if args.json { json(rows) } else { Ok(table(units, rows)) }
    })?;
    console.tell(&messages);
    console.print(&text)?;
    Ok(Status::Done)
}

fn rows(units: &[Unit], settings: &[Setting]) -> Vec<Row> {
    let weights = |unit: &Unit| unit.weight().map_or(0.0, |(_, weight)| weight.len() as f64);
    let all_weights: f64 = units.iter().map(weights).sum();
    let all_flops: f64 = units.iter().map(Unit::flops).sum();
    let mut rows = Vec::new();
    for (unit, setting) in units.iter().zip(settings) {
        let has_nothing_to_quantize = unit.weight().is_none() && setting.activations.is_none();
        let setting = if has_nothing_to_quantize { Setting::default() } else { *setting };
        rows.push(Row {
            name: unit.name.clone(),
            op: unit.geometry.kind(),
            layer: unit.layer.as_ref().map(|layer| layer.name.clone()),
            weight_shape: unit.weight_shape.clone(),
            result_shape: unit.result_type.dims().unwrap_or_default().to_vec(),
            weight_share: weights(unit) / all_weights.max(1.0),
            flops_share: unit.flops() / all_flops.max(1.0),
            preset: setting.preset().to_string(),
            setting: setting.describe(),
        });
    }
    rows
}

fn json(units: Vec<Row>) -> Result<String> {
    let text = serde_json::to_string_pretty(&Listing { version: 1, units });
    Ok(text.map_err(|cause| error!("cannot write JSON: {cause}"))? + "\n")
}

fn table(units: &[Unit], rows: Vec<Row>) -> String {
    const HEADER: [&str; 8] = ["Unit", "Layer", "Input", "Weight", "Result", "Weights", "FLOPs", "Setting"];
    let mut lines = vec![HEADER.map(String::from).to_vec()];
    for (unit, row) in units.iter().zip(rows) {
        let inputs: Vec<_> = unit.activations().map(|(side, _)| shape(&unit.operands[side].ty)).collect();
        lines.push(vec![
            row.name,
            row.layer.unwrap_or("-".into()),
            if inputs.is_empty() { "-".into() } else { inputs.join(", ") },
            unit.weight().map_or("-".into(), |(side, _)| shape(&unit.operands[side].ty)),
            shape(&unit.result_type),
            percent(row.weight_share),
            percent(row.flops_share),
            row.setting,
        ]);
    }
    wording::table(&lines, &[5, 6])
}

/// Such as `?x8x8`.
fn shape(ty: &Type) -> String {
    let sizes = ty.dims().unwrap_or_default().iter().map(|dim| dim.map_or("?".into(), |size| size.to_string()));
    sizes.collect::<Vec<_>>().join("x")
}
