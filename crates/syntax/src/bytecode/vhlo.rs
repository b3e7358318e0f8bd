//! Turns VHLO operations into the StableHLO ones that they are versions of.
//!
//! VHLO writes out every default, spreads structured attributes over their fields, and stores
//! lists as tensors and symbols as strings.

use super::hlo::{ALGORITHM_FIELDS, CONVOLUTION, DOT, GATHER, Record, SCATTER};
use quantize_base::error::Result;
use quantize_ir::{Attribute, Attributes, Operation, Scalar};

/// The name of the operation that `vhlo.NAME_vN` stands for.
pub fn original_of(name: &str) -> Option<String> {
    let (name, _) = name.strip_prefix("vhlo.")?.rsplit_once("_v")?;
    let dialect = if matches!(name, "func" | "call") { "func" } else { "stablehlo" };
    Some(format!("{dialect}.{name}"))
}

/// The structured attribute of an operation, if it has one.
pub fn record_of(op: &str) -> Option<(&'static str, Record)> {
    match op.strip_prefix("stablehlo.")? {
        "dot_general" => Some(("dot_dimension_numbers", DOT)),
        "gather" | "dynamic_gather" => Some(("dimension_numbers", GATHER)),
        "scatter" => Some(("scatter_dimension_numbers", SCATTER)),
        "convolution" | "dynamic_conv" => Some(("dimension_numbers", CONVOLUTION)),
        _ => None,
    }
}

pub fn restore(op: &mut Operation) -> Result<()> {
    let mut spread = std::mem::take(&mut op.properties);
    if let Some((name, record)) = record_of(&op.name) {
        let listed = |value: Attribute| {
            value.as_integers().map_or(value, |list| Attribute::Array(list.into_iter().map(Attribute::i64).collect()))
        };
        let fields = record.fields.split_whitespace().filter_map(|field| Some((field, listed(spread.remove(field)?))));
        op.properties.set(name, record.with("stablehlo", &fields.collect())?);
    }
    let algorithm: Attributes =
        ALGORITHM_FIELDS.split_whitespace().filter_map(|field| Some((field, spread.remove(field)?))).collect();
    if let Some(Attribute::Integer(..)) = algorithm.get("lhs_component_count") {
        op.properties.set("algorithm", Attribute::Record("stablehlo.dot_algorithm".into(), algorithm));
    }
    // Layouts come for both operands and results, or for neither.
    let has_layouts = ["operand_layouts", "result_layouts"]
        .iter()
        .any(|name| spread.get(name).is_some_and(|value| !is_default(name, value)));
    for (name, value) in
        spread.iter().filter(|(name, value)| !is_default(name, value) || has_layouts && name.ends_with("_layouts"))
    {
        op.properties.set(name, respelled(name, value));
    }
    Ok(())
}

fn respelled(name: &str, value: &Attribute) -> Attribute {
    let symbol =
        |value: &Attribute| value.as_str().map_or_else(|| value.clone(), |name| Attribute::Symbol(name.to_owned()));
    match (name, value) {
        ("callee" | "decomposition", _) => symbol(value),
        ("called_computations", Attribute::Array(names)) => Attribute::Array(names.iter().map(symbol).collect()),
        ("version", &Attribute::Integer(version, _)) => Attribute::Integer(version, Scalar::I32),
        ("value" | "padding", _) => value.clone(),
        (_, Attribute::Elements(list)) if value.as_integers().is_some() => {
            Attribute::DenseArray(list.to_tensor().reshaped(&[list.len()]))
        }
        _ => value.clone(),
    }
}

fn is_default(name: &str, value: &Attribute) -> bool {
    let is_all = |number| value.as_integers().is_some_and(|list| list.iter().all(|&item| item == number));
    match (name, value) {
        ("precision_config", Attribute::Array(cases)) => cases.iter().all(|case| case.as_str() == Some("DEFAULT")),
        ("result_accuracy", Attribute::Record(_, fields)) => {
            fields.iter().all(|(_, field)| matches!(field, Attribute::Opaque(mode) if mode.contains("DEFAULT")))
        }
        ("block_scaling_config" | "sparsity_config", Attribute::Type(_)) => true,
        ("compare_type", _) => value.as_str() == Some("NOTYPE"),
        ("sym_visibility" | "backend_config", Attribute::String(text)) => text.is_empty(),
        ("composite_attributes", Attribute::Dictionary(fields)) => fields.is_empty(),
        ("api_version", _) => value.as_integer() == Some(1),
        (
            "has_dynamic_root" | "has_side_effect" | "indices_are_sorted" | "is_stable" | "unique_indices" | "version",
            _,
        ) => value.as_integer() == Some(0),
        ("padding" | "window_reversal", _) => is_all(0),
        ("window_strides" | "window_dilations" | "base_dilations" | "lhs_dilation" | "rhs_dilation", _) => is_all(1),
        ("known_expanding_dimensions" | "known_nonexpanding_dimensions", Attribute::Elements(list)) => list.len() == 0,
        (_, Attribute::Array(items)) => items.is_empty(),
        _ => false,
    }
}
