//! What a model takes: the names and types of its arguments.

use std::collections::HashMap;
use std::fmt;

use crate::error::{Result, error};
use crate::ir::{Attribute, Dim, Element, Function, Scalar, Type};

/// An argument of the entry function.
#[derive(Clone, Debug)]
pub struct Input {
    pub position: usize,
    /// `argN`, then the names that the exporter gave it.
    pub names: Vec<String>,
    pub ty: Type,
    /// The length of the largest float table that it indexes. This tells token ids from masks.
    pub table_rows: Option<usize>,
}

pub fn inputs_of(function: &Function) -> Vec<Input> {
    let exported: Vec<_> = (0..function.arguments().len()).map(|position| exported_names(function, position)).collect();
    let mut uses = HashMap::new();
    for name in exported.iter().flatten() {
        *uses.entry(name).or_insert(0) += 1;
    }
    let mut inputs = Vec::new();
    for (position, &argument) in function.arguments().iter().enumerate() {
        let mut names = vec![function.argument_key(position)];
        names.extend(exported[position].iter().filter(|name| uses[name] == 1).cloned());
        names.dedup();
        let ty = function.values[argument].clone();
        inputs.push(Input { position, names, ty, table_rows: table_rows(function, position) });
    }
    inputs
}

fn exported_names(function: &Function, position: usize) -> Vec<String> {
    let attribute = |name| match function.argument_attributes.get(position)?.get(name)? {
        Attribute::Array(path) => path.last()?.as_str(),
        other => other.as_str(),
    };
    let node = function.input_nodes().get(position).copied();
    let mut candidates =
        ["tf_saved_model.index_path", "jax.arg_info", "tf._user_specified_name"].map(attribute).to_vec();
    candidates.push(function.body().argument_locations.get(position).and_then(|location| location.name()));
    candidates.extend([node.and_then(|node| node.split(':').next()), node]);

    let mut names: Vec<String> = Vec::new();
    for name in candidates.into_iter().flatten() {
        if !name.is_empty() && !names.iter().any(|known| known == name) {
            names.push(name.to_owned());
        }
    }
    names
}

/// Follows an integer argument through index arithmetic to the gathers that it drives.
fn table_rows(function: &Function, position: usize) -> Option<usize> {
    let is_integer = |value| function.values[value].scalar().is_some_and(Scalar::is_integer);
    let argument = function.arguments()[position];
    if !is_integer(argument) {
        return None;
    }
    let mut derived = vec![false; function.values.len()];
    derived[argument.index()] = true;
    let mut largest = None;
    for op in function.operations() {
        match (op.stablehlo(), &op.operands[..]) {
            ("gather" | "dynamic_gather", &[table, indices, ..]) if derived[indices.index()] && !is_integer(table) => {
                let is_table = |dims: &&[Dim]| dims.len() == 2 && function.values[table].scalar() != Some(Scalar::Bool);
                largest = largest.max(function.values[table].dims().filter(is_table).and_then(|dims| dims[0]));
            }
            ("get_dimension_size" | "reduce" | "reduce_window", _) => {}
            (_, operands) if operands.iter().any(|operand| derived[operand.index()]) => {
                for &result in &op.results {
                    derived[result.index()] = is_integer(result);
                }
            }
            _ => {}
        }
    }
    largest
}

impl Input {
    pub fn is_called(&self, name: &str) -> bool {
        self.names.iter().any(|known| known == name)
    }

    /// The type of the data that it takes.
    pub fn scalar(&self) -> Result<Scalar> {
        let scalar = self.ty.element().and_then(Element::stored);
        scalar.ok_or_else(|| error!("input {self} is {}, which no sample file can hold", self.ty))
    }

    /// No axes, if the rank is unknown.
    pub fn dims(&self) -> &[Dim] {
        self.ty.dims().unwrap_or_default()
    }

    pub fn accepts(&self, shape: &[usize]) -> bool {
        self.ty.dims().is_none_or(|dims| fits(shape, dims))
    }
}

pub fn fits(shape: &[usize], dims: &[Dim]) -> bool {
    shape.len() == dims.len() && shape.iter().zip(dims).all(|(&size, dim)| dim.is_none_or(|dim| dim == size))
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.names[0].escape_debug())?;
        if let Some(name) = self.names.get(1) {
            write!(f, " (`{}`)", crate::wording::printable(name))?;
        }
        Ok(())
    }
}
