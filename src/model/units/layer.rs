//! The name that a unit's layer has in the user's framework.

use super::Unit;
use crate::ir::{Location, LocationKind};

#[derive(Clone, Debug, PartialEq)]
pub struct Layer {
    /// Without the exporter's decoration: `Mlp/fc1`.
    pub name: String,
    /// As the file has it: `jit(model)/Mlp/fc1/dot_general`. Specs may match either.
    pub written: String,
}

/// What JAX appends to a scope, and what it wraps control flow in.
const JAX_WORDS: [&str; 8] =
    ["dot_general", "conv_general_dilated", "gather", "jit", "pjit", "closed_call", "composite", "custom_jvp_call"];

/// Locations share their parts, so a few lines can stand for a huge tree.
const MOST_VISITS: usize = 4096;

impl Layer {
    pub(super) fn from_location(location: &Location) -> Option<Self> {
        let (mut scopes, mut visits_left) = (Vec::new(), MOST_VISITS);
        collect_scopes(location, &mut scopes, &mut visits_left);
        let written = scopes.join("/");
        let is_decoration = |part: &&str| part.starts_with("jit(") || part.is_empty() || JAX_WORDS.contains(part);
        let mut parts: Vec<&str> = Vec::new();
        for part in written.split('/').filter(|part| !is_decoration(part)) {
            // A scope such as `blocks.3.mlp` is a whole path, and says all that `blocks.3` around it does.
            parts.pop_if(|outer| part.strip_prefix(*outer).is_some_and(|rest| rest.starts_with('.')));
            parts.push(part);
        }
        let name = parts.join("/");
        (!name.is_empty()).then_some(Self { name, written })
    }
}

/// Names from the outermost call inwards.
fn collect_scopes(location: &Location, scopes: &mut Vec<String>, visits_left: &mut usize) {
    let Some(left) = visits_left.checked_sub(1) else { return };
    *visits_left = left;
    match location.kind() {
        Some(LocationKind::Name { .. }) => {
            // TensorFlow writes `Conv2D:` for the op's type, and `node@function` for the node.
            let name = location.name().filter(|name| !name.ends_with(':') && !name.starts_with("QuantizationUnit("));
            scopes.extend(name.and_then(|name| name.split('@').next()).map(str::to_owned));
        }
        Some(LocationKind::CallSite { callee, caller }) => {
            collect_scopes(caller, scopes, visits_left);
            collect_scopes(callee, scopes, visits_left);
        }
        Some(LocationKind::Fused { parts, .. }) => {
            let before = scopes.len();
            for part in parts {
                if scopes.len() == before {
                    collect_scopes(part, scopes, visits_left);
                }
            }
        }
        Some(LocationKind::File { .. }) | None => {}
    }
}

/// Names attention's dots after the module that holds the named layers on either side of them.
pub(super) fn name_weightless_units(units: &mut [Unit]) {
    let mut start = 1;
    while start < units.len() {
        let run = units[start..].iter().take_while(|unit| unit.layer.is_none() && unit.weight().is_none()).count();
        let neighbour = |position: usize| Some(units.get(position)?.layer.as_ref()?.name.as_str());
        if let Some(before) = neighbour(start - 1).filter(|_| run > 0) {
            let scope = shared_scope(before, neighbour(start + run).unwrap_or(before)).to_owned();
            for (number, unit) in units[start..start + run].iter_mut().enumerate() {
                let name = format!("{scope}matmul_{number}");
                unit.layer = Some(Layer { written: name.clone(), name });
            }
        }
        start += run + 1;
    }
}

/// The leading parts that both names have, with the separator after them.
fn shared_scope<'a>(first: &'a str, second: &str) -> &'a str {
    let ends = first.match_indices(['.', '/']).map(|(position, _)| position + 1);
    ends.map(|end| &first[..end]).take_while(|scope| second.starts_with(scope)).last().unwrap_or("")
}
