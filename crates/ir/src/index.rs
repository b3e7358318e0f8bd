//! Who defines and who uses each value of a function.

use super::{Function, Operation, Scalar, Type, Value};

/// A read-only view of a function, for analyses that follow values up and down.
pub struct Index<'a> {
    pub function: &'a Function,
    definitions: Vec<Option<&'a Operation>>,
    users: Vec<Vec<&'a Operation>>,
}

impl<'a> Index<'a> {
    pub fn new(function: &'a Function) -> Self {
        let mut definitions = vec![None; function.values.len()];
        let mut users = vec![Vec::new(); function.values.len()];
        for op in function.operations() {
            for result in &op.results {
                definitions[result.index()] = Some(op);
            }
            for operand in &op.operands {
                users[operand.index()].push(op);
            }
        }
        Self { function, definitions, users }
    }

    pub fn ty(&self, value: Value) -> &'a Type {
        &self.function.values[value]
    }

    /// `None` for a block's argument.
    pub fn definition(&self, value: Value) -> Option<&'a Operation> {
        self.definitions[value.index()]
    }

    /// One entry per use, in program order. Terminators count.
    pub fn users(&self, value: Value) -> &[&'a Operation] {
        &self.users[value.index()]
    }

    pub fn only_user(&self, value: Value) -> Option<&'a Operation> {
        if let [user] = self.users(value) { Some(user) } else { None }
    }

    /// The users that read the elements of `value`, not just its shape.
    pub fn readers(&self, value: Value) -> impl Iterator<Item = &'a Operation> {
        let reads_data = |op: &&Operation| !matches!(&*op.name, "stablehlo.get_dimension_size" | "shape.shape_of");
        self.users(value).iter().copied().filter(reads_data)
    }

    pub fn only_reader(&self, value: Value) -> Option<&'a Operation> {
        let mut readers = self.readers(value);
        readers.next().filter(|_| readers.next().is_none())
    }

    /// Follows first operands upwards for as long as `passes` accepts the defining operation.
    pub fn source(&self, mut value: Value, passes: impl Fn(&Operation) -> bool) -> Value {
        while let Some(op) = self.definition(value).filter(|op| !op.operands.is_empty() && passes(op)) {
            value = op.operands[0];
        }
        value
    }

    /// The number that fills all of `value`, if it is a splat constant, perhaps spread or made a float.
    pub fn splat(&self, value: Value) -> Option<f64> {
        let makes_float = |op: &Operation| op.stablehlo() == "convert" && self.ty(op.results[0]).is_float();
        let source = self.source(value, |op| op.is_broadcast() || op.is_rearrangement() || makes_float(op));
        let elements = self.definition(source)?.constant().filter(|elements| elements.is_splat())?;
        let is_real = self.ty(source).scalar().is_some_and(|scalar| !matches!(scalar, Scalar::Complex(_)));
        is_real.then(|| elements.data().number_at(0))
    }
}
