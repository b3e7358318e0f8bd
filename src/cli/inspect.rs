//! `quantize inspect`.

use serde::Serialize;

use super::args::Inspect;
use super::console::Console;
use super::{Status, load};
use crate::error::{Result, error};
use crate::ir::Type;
use crate::spec::{self, Setting, Spec};
use crate::units::Unit;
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
    let (spec, flags) = (load::spec(&args.settings)?, args.settings.flags(None));
    load::each_module(&args.model, false, console, |_, module| {
        let network = load::network(module, &args.source, console)?;
        let settings = spec.for_network(&network, console)?.spec.resolve(&flags, &network.units)?;
        let units = network.units;
        let text = if args.spec_template {
            let preset = spec::Flags { preset: Some(settings.default.preset()), ..Default::default() };
            spec::template(&units, &settings, &Spec::default().resolve(&preset, &units)?)
        } else if args.json {
            let listing = Listing { version: 1, units: rows(&units, &settings.units) };
            serde_json::to_string_pretty(&listing).map_err(|cause| error!("cannot write JSON: {cause}"))? + "\n"
        } else {
            table(&units, rows(&units, &settings.units))
        };
        console.print(&text).map(|()| Status::Done)
    })
}

fn rows(units: &[Unit], settings: &[Setting]) -> Vec<Row> {
    let weights = |unit: &Unit| unit.weight().map_or(0.0, |(_, weight)| weight.len() as f64);
    let (all_weights, all_flops) = (units.iter().map(weights).sum::<f64>(), units.iter().map(Unit::flops).sum::<f64>());
    let row = |(unit, setting): (&Unit, &Setting)| {
        let has_nothing_to_quantize = unit.weight().is_none() && setting.activations.is_none();
        let setting = if has_nothing_to_quantize { Setting::default() } else { *setting };
        Row {
            name: unit.name.clone(),
            op: unit.geometry.kind(),
            layer: unit.layer.as_ref().map(|layer| layer.name.clone()),
            weight_shape: unit.weight_shape.clone(),
            result_shape: unit.result_type.dims().unwrap_or_default().to_vec(),
            weight_share: weights(unit) / all_weights.max(1.0),
            flops_share: unit.flops() / all_flops.max(1.0),
            preset: setting.preset().to_string(),
            setting: setting.describe(),
        }
    };
    units.iter().zip(settings).map(row).collect()
}

fn table(units: &[Unit], rows: Vec<Row>) -> String {
    let shape = |ty: &Type| {
        let sizes = ty.dims().unwrap_or_default().iter().map(|dim| dim.map_or("?".into(), |size| size.to_string()));
        sizes.collect::<Vec<_>>().join("x")
    };
    let mut lines =
        vec![["Unit", "Layer", "Input", "Weight", "Result", "Weights", "FLOPs", "Setting"].map(String::from).to_vec()];
    for (unit, row) in units.iter().zip(rows) {
        let inputs: Vec<_> = unit.activations().map(|(side, _)| shape(&unit.operands[side].ty)).collect();
        let weight = unit.weight().map(|(side, _)| shape(&unit.operands[side].ty));
        let texts = [row.layer, Some(inputs.join(", ")).filter(|text| !text.is_empty()), weight]
            .map(|text| text.unwrap_or("-".into()));
        lines.push(
            [
                &[row.name],
                &texts[..],
                &[shape(&unit.result_type), percent(row.weight_share), percent(row.flops_share), row.setting],
            ]
            .concat(),
        );
    }
    wording::table(&lines, &[5, 6])
}
