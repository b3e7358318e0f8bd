//! Respells MHLO as StableHLO, of which it is a superset.

use crate::ir::{Attribute, Operation};

/// MHLO has these itself, and StableHLO leaves them to CHLO.
const IN_CHLO: [&str; 8] = ["acos", "acosh", "asin", "asinh", "atanh", "cosh", "erf", "sinh"];

pub fn respell(op: &mut Operation) {
    // JAX used to export what only MHLO has as custom calls.
    if let Some(target) = op.attribute("call_target_name").and_then(Attribute::as_str).map(str::to_owned)
        && target.strip_prefix("mhlo.").is_some_and(|name| IN_CHLO.contains(&name) || matches!(name, "tan" | "topk"))
    {
        op.attributes = op.attribute("mhlo.attributes").and_then(Attribute::as_fields).cloned().unwrap_or_default();
        (op.name, op.properties) = (target.into(), Default::default());
    }
    let Some(name) = op.name.strip_prefix("mhlo.") else { return };
    op.name = match name {
        "topk" if op.attribute("largest") != Some(&Attribute::Bool(false)) => "chlo.top_k".into(),
        "copy" => "stablehlo.convert".into(),
        _ if IN_CHLO.contains(&name) => format!("chlo.{name}").into(),
        _ => format!("stablehlo.{name}").into(),
    };
    for attribute in ["custom_call_schedule", "cross_program_prefetch_index", "largest"] {
        op.remove(attribute);
    }
    for (name, value) in op.properties.iter_mut().chain(op.attributes.iter_mut()) {
        match value {
            Attribute::Elements(list)
                if list.shape().len() <= 1 && name != "value" && list.len() <= crate::emitter::LONGEST_LIST =>
            {
                *value = Attribute::DenseArray(list.to_tensor().reshaped(&[list.len()]));
            }
            _ => respell_attribute(value),
        }
    }
}

fn respell_attribute(attribute: &mut Attribute) {
    match attribute {
        Attribute::Enum { dialect: name, .. }
        | Attribute::Record(name, _)
        | Attribute::ConvolutionDimensions(name, _)
            if name.starts_with("mhlo") =>
        {
            name.replace_range(.."mhlo".len(), "stablehlo");
        }
        Attribute::Array(items) => {
            for item in items {
                respell_attribute(item);
            }
        }
        _ => {}
    }
}
