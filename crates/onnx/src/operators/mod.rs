//! What each operator becomes in StableHLO, in the spellings that the later stages recognise.

mod activations;
mod attention;
mod control;
mod elementwise;
mod fused_attention;
mod grid;
mod grid_sample;
mod indexing;
mod loops;
mod movement;
mod node;
mod normalization;
mod packed;
mod padding;
mod products;
mod quantized;
mod recurrent;
mod reductions;
mod resize;
mod sequences;
mod signal;
pub mod sizes;
mod windows;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use quantize_base::error::Result;
use quantize_emitter::Emitter;
use quantize_ir::Value;

pub use grid::{rounds, untyped_rounding};
pub use node::Node;

use crate::import::Scope;
use crate::proto::NodeProto;

#[derive(Clone, Copy)]
pub enum Rule {
    One(fn(&mut Emitter, &Node) -> Result<Value>),
    Many(fn(&mut Emitter, &Node) -> Result<Vec<Value>>),
    /// For operators that hold graphs or tensors, or that take sequences.
    Scoped(fn(&mut Scope, &mut Emitter, &Node) -> Result<Vec<Value>>),
}

impl Rule {
    pub fn apply(self, e: &mut Emitter, node: &Node) -> Result<Vec<Value>> {
        match self {
            Self::One(apply) => Ok(vec![apply(e, node)?]),
            Self::Many(apply) => apply(e, node),
            Self::Scoped(_) => Err(node.error("needs the graph around it")),
        }
    }
}

/// Each rule, after the operators that it serves.
type Rules = &'static [(&'static str, Rule)];

/// The operators that multiply by weights, or are made of such.
const LAYERS: [Rules; 6] =
    [products::RULES, recurrent::RULES, attention::LAYERS, fused_attention::RULES, quantized::LAYERS, packed::RULES];

const OTHERS: [Rules; 16] = [
    activations::RULES,
    attention::RULES,
    control::RULES,
    elementwise::RULES,
    grid_sample::RULES,
    indexing::RULES,
    movement::RULES,
    normalization::RULES,
    padding::RULES,
    quantized::RULES,
    reductions::RULES,
    resize::RULES,
    sequences::RULES,
    signal::RULES,
    sizes::RULES,
    windows::RULES,
];

/// Each operator's rule, and whether it is a layer.
static OPERATORS: LazyLock<BTreeMap<&str, (Rule, bool)>> = LazyLock::new(|| {
    let mut operators = BTreeMap::new();
    for (tables, is_layer) in [(&LAYERS[..], true), (&OTHERS[..], false)] {
        for &(names, rule) in tables.iter().copied().flatten() {
            operators.extend(names.split_whitespace().map(|name| (name, (rule, is_layer))));
        }
    }
    operators
});

/// All that are imported, each after its domain unless that is the default one.
pub fn operator_names() -> impl Iterator<Item = &'static str> {
    OPERATORS.keys().copied()
}

pub fn rule(node: &NodeProto) -> Option<Rule> {
    Some(OPERATORS.get(&*node.operator())?.0)
}

pub fn is_layer(node: &NodeProto) -> bool {
    OPERATORS.get(&*node.operator()).is_some_and(|operator| operator.1)
}
