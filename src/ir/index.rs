//! Who defines and who uses each value of a function.

use super::{Function, Operation, Type, Value};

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
            op.results.iter().for_each(|result| definitions[result.index()] = Some(op));
            op.operands.iter().for_each(|operand| users[operand.index()].push(op));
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
}
