//! Merges operations that compute the same thing.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::{Attributes, Block, Function, Operation, Value, Values};

impl Function {
    /// Makes each `eligible` operation that repeats an earlier one in its scope use the earlier
    /// result. Equal constants merge too, which is how tied weights come to be stored once.
    pub fn merge_duplicates(&mut self, eligible: impl Fn(&Operation, &Values) -> bool) {
        let mut merger = Merger { values: &self.values, eligible, scopes: Vec::new(), merged: HashMap::new() };
        for block in &mut self.region.blocks {
            merger.merge_in(block);
        }
    }
}

struct Merger<'a, Eligible> {
    values: &'a Values,
    eligible: Eligible,
    scopes: Vec<HashMap<u64, Vec<Operation>>>,
    merged: HashMap<Value, Value>,
}

impl<Eligible: Fn(&Operation, &Values) -> bool> Merger<'_, Eligible> {
    fn merge_in(&mut self, block: &mut Block) {
        self.scopes.push(HashMap::new());
        block.operations.retain_mut(|op| {
            for operand in &mut op.operands {
                *operand = *self.merged.get(operand).unwrap_or(operand);
            }
            for inner in op.blocks_mut() {
                self.merge_in(inner);
            }
            let is_simple = op.results.len() == 1 && (op.regions.is_empty() || combiner(op).is_some()) && op.is_pure();
            !(is_simple && (self.eligible)(op, self.values) && self.repeats(op))
        });
        self.scopes.pop();
    }

    fn repeats(&mut self, op: &Operation) -> bool {
        let key = self.key(op);
        let mut earlier = self.scopes.iter().filter_map(|scope| scope.get(&key)).flatten();
        let is_twin = |other: &&Operation| {
            (&other.name, &other.operands) == (&op.name, &op.operands)
                && self.values[other.results[0]] == self.values[op.results[0]]
                && attributes(other) == attributes(op)
                && combiner(other) == combiner(op)
        };
        if let Some(twin) = earlier.find(is_twin) {
            self.merged.insert(op.results[0], twin.results[0]);
            return true;
        }
        if let Some(scope) = self.scopes.last_mut() {
            scope.entry(key).or_default().push(op.clone());
        }
        false
    }

    fn key(&self, op: &Operation) -> u64 {
        let mut hasher = DefaultHasher::new();
        (&op.name, &op.operands, self.values[op.results[0]].dims()).hash(&mut hasher);
        if let Some(elements) = op.constant() {
            let bytes = elements.data().data::<u8>();
            bytes[..bytes.len().min(256)].hash(&mut hasher);
        }
        hasher.finish()
    }
}

/// The name of the one operation that a plain reduction applies.
fn combiner(op: &Operation) -> Option<&str> {
    let body = op.blocks().next().filter(|_| op.stablehlo() == "reduce")?;
    let [only, _] = &body.operations[..] else { return None };
    (only.operands == body.arguments && only.results == body.returned()).then_some(&only.name)
}

fn attributes(op: &Operation) -> [&Attributes; 2] {
    [&op.properties, &op.attributes]
}
