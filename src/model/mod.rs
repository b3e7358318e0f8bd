//! A model as the stages see it: one function, its units and weights, its loops, and the state that it carries.

mod constants;
mod entries;
mod input;
pub mod layers;
pub mod patterns;
mod shared_weights;
mod size;
pub mod state;
pub mod units;

pub use constants::Constants;
pub use entries::Entry;
pub use input::{Input, fits, inputs_of};
pub use size::{distinct_weight_bytes, weight_bytes};

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::ir::{Function, Module};

/// The entry points as one function, and the rest of their module.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Model {
    pub function: Function,
    /// Everything but the entry: attributes, globals, other public functions, kept composites.
    pub rest: Module,
    /// Empty if `function` is the only entry point.
    joined: Vec<Entry>,
}

impl Model {
    pub fn new(function: Function, rest: Module) -> Self {
        Self { function, rest, joined: Vec::new() }
    }

    /// Of several entry points, which have one block each and do not call one another.
    pub fn joined(functions: Vec<Function>, rest: Module) -> Result<Self> {
        let (function, joined) = entries::join(functions)?;
        Ok(Self { function, rest, joined })
    }

    pub fn into_module(self) -> Module {
        let mut functions = self.split();
        let mut module = self.rest;
        module.functions.extend(shared_weights::outline(&mut functions, &module));
        module.functions.splice(0..0, functions);
        drop_unreachable(&mut module);
        module
    }
}

/// Keeps the first function, the public ones, and what they call.
pub fn drop_unreachable(module: &mut Module) {
    let roots = module.functions.iter().enumerate().filter(|(index, function)| *index == 0 || function.is_public());
    let roots: Vec<_> = roots.map(|(_, function)| function.name.clone()).collect();
    module.retain_reachable(&roots.iter().map(String::as_str).collect::<Vec<_>>());
}
