//! Several public functions as one, so that every stage sees all uses of a weight together.
//!
//! The joined function takes the arguments of all entry points and returns all their results. No
//! value flows from one to another, so following the data takes them apart again.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::ir::{Attribute, Attributes, Block, Function, Location, Operation, Region, Value, Values};
use crate::model::Model;
use crate::model::units::{self, SCOPE_SEPARATOR, Unit, marks};

/// On an operation that is there for its effect: the number of its entry point.
const OWNER: &str = "quantize.owner";

/// One public function within a model's function.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Entry {
    /// Its name, visibility and attributes. The body is empty.
    header: Function,
    /// What the names of its units start with. The first entry point's have nothing in front.
    scope: String,
    pub arguments: Range<usize>,
    pub results: Range<usize>,
}

impl Entry {
    pub fn name(&self) -> &str {
        &self.header.name
    }

    fn of(function: &Function, scope: String, first_argument: usize, first_result: usize) -> Self {
        Self {
            header: Function { region: Region::default(), values: Values::default(), ..function.clone() },
            scope,
            arguments: first_argument..first_argument + function.arguments().len(),
            results: first_result..first_result + function.result_types.len(),
        }
    }
}

/// `functions` have one block each, and no calls of one another.
pub(super) fn join(functions: Vec<Function>) -> Result<(Function, Vec<Entry>)> {
    let (mut body, mut values, mut returned) = (Block::default(), Values::default(), Vec::new());
    let mut entries: Vec<Entry> = Vec::new();
    for (number, mut function) in functions.into_iter().enumerate() {
        let scope = scope_for(&function.name, &entries);
        let own_units = units::find(&function)?;
        units::tag(&mut function, &own_units);
        function.body_mut().walk_mut(&mut |op| rename_units(&mut op.attributes, &|name| format!("{scope}{name}")));
        entries.push(Entry::of(&function, scope, body.arguments.len(), returned.len()));

        let mut entry_body = function.region.blocks.remove(0);
        move_values(&mut entry_body, &function.values, &mut values);
        entry_body.argument_locations.resize(entry_body.arguments.len(), Location::UNKNOWN);
        returned.extend(entry_body.operations.pop().map_or(Vec::new(), |terminator| terminator.operands));
        for op in entry_body.operations.iter_mut().filter(|op| has_effect(op)) {
            op.set(OWNER, Attribute::i64(number as i64));
        }
        body.arguments.extend(entry_body.arguments);
        body.argument_locations.extend(entry_body.argument_locations);
        body.operations.extend(entry_body.operations);
    }
    body.operations.push(Operation::new("func.return", &returned, &[]));
    let mut joined = Function::new(entries[0].name(), body, values);
    for entry in &entries {
        copy_marks(&entry.header.attributes, &mut joined.attributes);
    }
    joined.merge_duplicates(|op, _| op.constant().is_some_and(|data| !data.is_splat()));
    Ok((joined, entries))
}

fn has_effect(op: &Operation) -> bool {
    !op.is_pure() && op.callee().is_none()
}

fn scope_for(name: &str, earlier: &[Entry]) -> String {
    if earlier.is_empty() {
        return String::new();
    }
    let mut word = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    while earlier.iter().any(|entry| entry.scope.strip_suffix(SCOPE_SEPARATOR) == Some(&word)) {
        word.push('_');
    }
    format!("{word}{SCOPE_SEPARATOR}")
}

/// Gives every value of `block` an entry in `to`.
fn move_values(block: &mut Block, from: &Values, to: &mut Values) {
    let mut moved: HashMap<Value, Value> = HashMap::new();
    let mut move_all = |values: &mut [Value]| {
        for value in values {
            *value = *moved.entry(*value).or_insert_with(|| to.add(from[*value].clone()));
        }
    };
    move_all(&mut block.arguments);
    block.walk_mut(&mut |op| {
        move_all(&mut op.operands);
        move_all(&mut op.results);
        for inner in op.blocks_mut() {
            move_all(&mut inner.arguments);
        }
    });
}

fn rename_units(attributes: &mut Attributes, rename: &dyn Fn(&str) -> String) {
    for (key, value) in attributes.iter_mut() {
        match value {
            Attribute::Array(layers) if key == marks::LAYERS => {
                for layer in layers {
                    if let Attribute::Dictionary(fields) = layer {
                        rename_units(fields, rename);
                    }
                }
            }
            _ if [marks::NAME, marks::RESULT].contains(&key) => {
                *value = Attribute::string(&rename(value.as_str().unwrap_or_default()));
            }
            _ => {}
        }
    }
}

fn copy_marks(from: &Attributes, to: &mut Attributes) {
    for (key, value) in from.iter().filter(|(key, _)| key.starts_with(marks::PREFIX)) {
        to.set(key, value.clone());
    }
}

impl Model {
    pub fn is_joined(&self) -> bool {
        !self.joined.is_empty()
    }

    /// There is at least one.
    pub fn entries(&self) -> Vec<Entry> {
        if self.is_joined() { self.joined.clone() } else { vec![Entry::of(&self.function, String::new(), 0, 0)] }
    }

    /// For each of `units`, the number of the entry point that it lies in.
    pub fn entries_of(&self, units: &[Unit]) -> Vec<usize> {
        let mut entry_of = HashMap::new();
        for number in 1..self.joined.len() {
            let function = self.entry_function(number);
            entry_of.extend(function.operations().iter().flat_map(|op| &op.results).map(|&result| (result, number)));
        }
        units.iter().map(|unit| entry_of.get(&unit.result).copied().unwrap_or(0)).collect()
    }

    /// Entry point `number` as a function of its own. Values and units keep their identity.
    pub fn entry_function(&self, number: usize) -> Function {
        let Some(entry) = self.joined.get(number) else { return self.function.clone() };
        let part = self.function_of(&[number]);
        let mut function = Function {
            region: part.region,
            values: part.values,
            result_types: part.result_types,
            ..entry.header.clone()
        };
        copy_marks(&self.function.attributes, &mut function.attributes);
        function
    }

    pub fn entry_functions(&self) -> Vec<Function> {
        (0..self.joined.len().max(1)).map(|number| self.entry_function(number)).collect()
    }

    /// The model of the entry points with these `numbers` alone, as one function.
    pub fn part(&self, numbers: &[usize]) -> Self {
        let function = match *numbers {
            [only] => self.entry_function(only),
            _ => self.function_of(numbers),
        };
        Self { function, rest: self.rest.clone(), joined: Vec::new() }
    }

    fn function_of(&self, numbers: &[usize]) -> Function {
        let (whole, mut body, mut returned) = (self.function.body(), Block::default(), Vec::new());
        for entry in numbers.iter().map(|&number| &self.joined[number]) {
            body.arguments.extend(&whole.arguments[entry.arguments.clone()]);
            body.argument_locations.extend_from_slice(&whole.argument_locations[entry.arguments.clone()]);
            returned.extend(&whole.returned()[entry.results.clone()]);
        }
        let mut needed: HashSet<Value> = returned.iter().copied().collect();
        for op in whole.operations.iter().rev().skip(1) {
            let owner = op.attribute(OWNER).and_then(Attribute::as_integer);
            let is_own = owner.is_some_and(|owner| numbers.contains(&(owner as usize)));
            if is_own || op.results.iter().any(|result| needed.contains(result)) {
                op.each_use(&mut |value| _ = needed.insert(value));
                let mut op = op.clone();
                op.remove(OWNER);
                body.operations.push(op);
            }
        }
        body.operations.reverse();
        body.operations.push(Operation::new("func.return", &returned, &[]));
        Function::new(&self.function.name, body, self.function.values.clone())
    }

    /// The entry points as a module holds them, where each function names its units for itself.
    pub(super) fn split(&self) -> Vec<Function> {
        let mut functions = self.entry_functions();
        for (function, entry) in functions.iter_mut().zip(&self.joined) {
            let without_scope = |name: &str| name.strip_prefix(&entry.scope).unwrap_or(name).to_owned();
            function.body_mut().walk_mut(&mut |op| rename_units(&mut op.attributes, &without_scope));
        }
        functions
    }

    /// Sets an attribute of an argument, by its position in an entry point.
    pub fn mark_argument(&mut self, entry: usize, position: usize, key: &str, value: Attribute) {
        set_at(&mut self.header_mut(entry).argument_attributes, position, key, value);
    }

    pub fn mark_result(&mut self, entry: usize, position: usize, key: &str, value: Attribute) {
        set_at(&mut self.header_mut(entry).result_attributes, position, key, value);
    }

    fn header_mut(&mut self, entry: usize) -> &mut Function {
        self.joined.get_mut(entry).map_or(&mut self.function, |entry| &mut entry.header)
    }
}

fn set_at(all: &mut Vec<Attributes>, position: usize, key: &str, value: Attribute) {
    all.resize(all.len().max(position + 1), Attributes::default());
    all[position].set(key, value);
}
