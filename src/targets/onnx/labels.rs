//! What was decided for each unit, as an entry of the graph's metadata. The file's nodes no longer tell.

use std::collections::BTreeMap;

use quantize_onnx::Envelope;
use quantize_onnx::proto::StringStringEntryProto;

use super::layers::Layers;
use crate::ir::Function;
use crate::rewrite::recipe::Label;

/// Its value is a JSON object with a label for each unit's name.
const KEY: &str = "quantize.units";

pub(super) fn record(layers: &Layers, envelope: &mut Envelope) {
    let labels: BTreeMap<_, _> =
        layers.units().iter().filter_map(|unit| Some((&unit.name, unit.label.as_ref()?))).collect();
    if let Some(value) = serde_json::to_string(&labels).ok().filter(|_| !labels.is_empty()) {
        envelope.graph.metadata_props.retain(|entry| entry.key != KEY);
        envelope.graph.metadata_props.push(StringStringEntryProto { key: KEY.into(), value });
    }
}

/// `None` unless `function` is imported from a file that we have quantized.
pub fn labels_in(function: &Function) -> Option<BTreeMap<String, Label>> {
    let entry = Envelope::of(function)?.graph.metadata_props.into_iter().find(|entry| entry.key == KEY)?;
    serde_json::from_str(&entry.value).ok()
}
