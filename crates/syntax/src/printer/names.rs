//! Names values as MLIR does: `%arg0`, `%cst_1`, `%2`, `%3#1`.

use std::collections::{HashSet, VecDeque};

use quantize_ir::{Block, Operation, Value, Values};

pub struct Names {
    /// By value. The results of one operation share a name and differ in their number.
    names: Vec<(String, Option<usize>)>,
    stems: HashSet<&'static str>,
    arguments: usize,
    results: usize,
    clashes: usize,
}

impl Names {
    /// Names what `blocks` and `operations` define, the outer values before the nested ones.
    pub fn of(values: &Values, blocks: &[Block], operations: &[Operation]) -> Self {
        let undefined = ("%undefined".to_owned(), None);
        let mut names =
            Self { names: vec![undefined; values.len()], stems: HashSet::new(), arguments: 0, results: 0, clashes: 0 };
        let mut pending = VecDeque::from([(&[][..], operations)]);
        pending.extend(blocks.iter().map(|block| (&block.arguments[..], &block.operations[..])));
        while let Some((arguments, operations)) = pending.pop_front() {
            for argument in arguments {
                names.names[argument.index()] = (format!("%arg{}", names.arguments), None);
                names.arguments += 1;
            }
            for op in operations {
                names.name_results(op, values);
                pending.extend(op.blocks().map(|block| (&block.arguments[..], &block.operations[..])));
            }
        }
        names
    }

    fn name_results(&mut self, op: &Operation, values: &Values) {
        match op.results[..] {
            [] => {}
            [result] if op.is_constant() => {
                let is_integer =
                    values[result].scalar().is_some_and(|scalar| scalar.is_integer() || scalar.is_unsigned());
                self.rename(result, if is_integer { "c" } else { "cst" });
            }
            _ => {
                for (index, result) in op.results.iter().enumerate() {
                    self.names[result.index()] =
                        (format!("%{}", self.results), (op.results.len() > 1).then_some(index));
                }
                self.results += 1;
            }
        }
    }

    /// Calls `value` after `stem`, with a number if that is taken.
    pub fn rename(&mut self, value: Value, stem: &'static str) {
        self.names[value.index()].0 = if self.stems.insert(stem) {
            format!("%{stem}")
        } else {
            self.clashes += 1;
            format!("%{stem}_{}", self.clashes - 1)
        };
    }

    pub fn share(&mut self, named: Value, twin: Value) {
        self.names[twin.index()] = self.names[named.index()].clone();
    }

    /// The name, and the number among several results.
    pub fn get(&self, value: Value) -> (&str, Option<usize>) {
        let (name, number) = &self.names[value.index()];
        (name, *number)
    }
}
