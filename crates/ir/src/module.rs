//! Modules and their functions.

use quantize_base::flag::ENTRY;
use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{Attribute, Attributes, Block, Location, Operation, Position, Region, Type, Value, Values};
use quantize_base::error::{Result, error};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Module {
    pub name: Option<String>,
    pub attributes: Attributes,
    /// The top-level operations that are not functions, such as meshes and global tensors.
    pub globals: Vec<Operation>,
    /// The values that `globals` define.
    pub global_values: Values,
    pub functions: Vec<Function>,
    pub location: Location,
    /// What its constants take on disk, while it is the module of a weights file.
    pub stored_bytes: Option<u64>,
}

/// A `func.func` with a body. Declarations stay among the module's globals.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Function {
    pub name: String,
    /// `public`, `private` or `nested`, where it is written.
    pub visibility: Option<String>,
    /// Of the first arguments; the others have none.
    pub argument_attributes: Vec<Attributes>,
    pub result_types: Vec<Type>,
    /// Of the first results; the others have none.
    pub result_attributes: Vec<Attributes>,
    pub attributes: Attributes,
    /// At least one block.
    pub region: Region,
    pub values: Values,
    pub location: Location,
    pub position: Option<Position>,
}

impl Function {
    /// A public function that returns what the terminator of `body` does.
    pub fn new(name: &str, body: Block, values: Values) -> Self {
        let result_types = body.returned().iter().map(|&value| values[value].clone()).collect();
        Self { name: name.to_owned(), result_types, region: body.into(), values, ..Self::default() }
    }

    pub fn body(&self) -> &Block {
        &self.region.blocks[0]
    }

    pub fn body_mut(&mut self) -> &mut Block {
        &mut self.region.blocks[0]
    }

    pub fn arguments(&self) -> &[Value] {
        &self.body().arguments
    }

    pub fn argument_types(&self) -> impl Iterator<Item = &Type> {
        self.arguments().iter().map(|&argument| &self.values[argument])
    }

    pub fn is_public(&self) -> bool {
        self.visibility.as_deref().is_none_or(|visibility| visibility == "public")
    }

    /// Whether a SavedModel runs this function once, when it is loaded.
    pub fn is_initializer(&self) -> bool {
        self.exported_names().any(|name| name.starts_with("__tf_saved_model_session_initializer"))
    }

    /// The signatures of a SavedModel that this function serves.
    fn exported_names(&self) -> impl Iterator<Item = &str> {
        let names = if let Some(Attribute::Array(names)) = self.attributes.get("tf_saved_model.exported_names") {
            &names[..]
        } else {
            &[]
        };
        names.iter().filter_map(Attribute::as_str)
    }

    /// Every operation in program order, nested ones included.
    pub fn operations(&self) -> Vec<&Operation> {
        let mut operations = Vec::new();
        for block in &self.region.blocks {
            block.walk(&mut |op| operations.push(op));
        }
        operations
    }
}

impl Module {
    pub fn function(&self, name: &str) -> Option<&Function> {
        self.functions.iter().find(|function| function.name == name)
    }

    /// The position of the function to run: the one `requested`, else the only public one,
    /// else `@main` or a SavedModel's default signature.
    pub fn entry(&self, requested: Option<&str>) -> Result<usize> {
        let named = |name: &str| {
            self.functions
                .iter()
                .position(|function| function.name == name || function.exported_names().any(|own| own == name))
        };
        let public: Vec<_> =
            self.functions.iter().filter(|function| function.is_public() && !function.is_initializer()).collect();
        let problem = match (requested.map(|name| name.trim_start_matches('@')), &public[..]) {
            (Some(name), _) => named(name).ok_or_else(|| error!("the module has no function @{name}")),
            (None, [only]) => named(&only.name).ok_or_else(|| error!("the module has no entry function")),
            (None, []) => named("main").ok_or_else(|| error!("the module has no public function")),
            (None, _) => named("main")
                .or(named("serving_default"))
                .ok_or_else(|| error!("the module has several public functions")),
        };
        problem.map_err(|error| {
            let choices: Vec<_> = public.iter().map(|function| function.name.as_str()).collect();
            if choices.is_empty() {
                error.help("a model is a `func.func` that takes and returns tensors")
            } else {
                error.help(format!("choose one with {ENTRY}: {}", choices.join(", ")))
            }
        })
    }

    /// Drops the functions that nothing reaches from `roots` or from the globals.
    pub fn retain_reachable(&mut self, roots: &[&str]) {
        let mut pending: Vec<String> = roots.iter().map(|&name| name.to_owned()).collect();
        for op in &self.globals {
            push_symbols_of(op, &mut pending);
        }
        let mut reached = HashSet::new();
        while let Some(name) = pending.pop() {
            if let Some(function) = self.function(&name).filter(|_| reached.insert(name.clone())) {
                for op in function.operations().iter() {
                    push_symbols_of(op, &mut pending);
                }
            }
        }
        self.functions.retain(|function| reached.contains(&function.name));
    }
}

fn push_symbols_of(op: &Operation, symbols: &mut Vec<String>) {
    let mut pending: Vec<_> = op.properties.iter().chain(op.attributes.iter()).map(|entry| entry.1).collect();
    while let Some(attribute) = pending.pop() {
        match attribute {
            Attribute::Symbol(name) => symbols.push(name.clone()),
            Attribute::Array(items) => pending.extend(items),
            Attribute::Dictionary(fields) => pending.extend(fields.iter().map(|entry| entry.1)),
            _ => {}
        }
    }
}
