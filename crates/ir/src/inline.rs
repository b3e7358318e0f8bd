//! Replaces calls by the bodies of their callees, so that each call site stands on its own.

use std::collections::HashMap;

use super::{Block, Function, Location, Module, Operation, Value, Values};
use quantize_base::error::{Result, bail, error};
use quantize_base::limits::fits_in_memory;

/// Limits far above real models, which keep a malformed module from exhausting the machine.
const DEEPEST_CALL: usize = 200;
const MOST_OPERATIONS: usize = 4_000_000;

/// `function` with every call and composite inlined for which `should_inline` holds. Its own
/// values keep their identity, except the results of inlined calls.
pub fn inline_calls(
    module: &Module,
    function: &Function,
    should_inline: &dyn Fn(&Operation) -> bool,
) -> Result<Function> {
    let functions = module.functions.iter().map(|function| (function.name.as_str(), function)).collect();
    let values = function.values.clone();
    let mut inliner = Inliner { functions, should_inline, values, stack: vec![&function.name] };
    check_inlined_size(function, inliner.size_of(function, 0, &mut HashMap::new()))?;
    let mut frame = Frame { callee_values: None, renamed: HashMap::new(), call_site: Location::UNKNOWN };
    let blocks = function.region.blocks.iter().map(|block| inliner.copy_block(block, &mut frame));
    let mut inlined = function.clone();
    inlined.region.blocks = blocks.collect::<Result<_>>()?;
    inlined.values = inliner.values;
    Ok(inlined)
}

fn check_inlined_size(function: &Function, operations: usize) -> Result<()> {
    /// The least that the copies and plans of one operation take together.
    const BYTES_PER_OPERATION: usize = 2048;
    let name = &function.name;
    if operations > MOST_OPERATIONS {
        bail!("@{name} has more than {MOST_OPERATIONS} operations once its calls are inlined");
    }
    if !fits_in_memory(operations.saturating_mul(BYTES_PER_OPERATION)) {
        let error = error!("@{name} has about {operations} operations once its calls are inlined");
        let megabytes = operations.saturating_mul(BYTES_PER_OPERATION) >> 20;
        return Err(error
            .note(format!("they need about {megabytes} MB, which is more memory than there is"))
            .help("export repeated steps as a loop, such as `jax.lax.scan`"));
    }
    Ok(())
}

struct Inliner<'a> {
    functions: HashMap<&'a str, &'a Function>,
    should_inline: &'a dyn Fn(&Operation) -> bool,
    values: Values,
    stack: Vec<&'a str>,
}

/// One activation of a function.
struct Frame<'a> {
    /// `None` for the outermost function, whose values need no new names.
    callee_values: Option<&'a Values>,
    renamed: HashMap<Value, Value>,
    call_site: Location,
}

impl Frame<'_> {
    fn read(&self, values: &[Value]) -> Vec<Value> {
        values.iter().map(|value| *self.renamed.get(value).unwrap_or(value)).collect()
    }

    fn define(&mut self, defined: &[Value], values: &mut Values) -> Vec<Value> {
        if let Some(types) = self.callee_values {
            self.renamed.extend(defined.iter().map(|&value| (value, values.add(types[value].clone()))));
        }
        self.read(defined)
    }
}

impl<'a> Inliner<'a> {
    /// Counts ahead, so that a refusal takes no memory. Copying finds the faults that this passes over.
    fn size_of(&self, function: &'a Function, depth: usize, known: &mut HashMap<&'a str, usize>) -> usize {
        if let Some(&size) = known.get(function.name.as_str()) {
            return size;
        }
        known.insert(&function.name, 0);
        let mut size = 0usize;
        for op in function.operations() {
            let name = op.callee().filter(|_| depth <= DEEPEST_CALL && (self.should_inline)(op));
            let callee = name.and_then(|name| self.functions.get(name));
            size = size.saturating_add(match callee {
                Some(callee) => self.size_of(callee, depth + 1, known),
                // A `return` is not copied. It still counts in an empty function, as each call takes time.
                None if op.name == "func.return" && size > 0 => 0,
                // A long list of values takes the memory of several operations.
                None => 1 + (op.operands.len() + op.results.len()) / 16,
            });
        }
        known.insert(&function.name, size);
        size
    }

    fn copy_block(&mut self, block: &'a Block, frame: &mut Frame<'a>) -> Result<Block> {
        let arguments = frame.define(&block.arguments, &mut self.values);
        let mut operations = Vec::with_capacity(block.operations.len());
        self.copy_operations(&block.operations, frame, &mut operations)?;
        Ok(Block { arguments, argument_locations: block.argument_locations.clone(), operations })
    }

    fn copy_operations(
        &mut self,
        source: &'a [Operation],
        frame: &mut Frame<'a>,
        target: &mut Vec<Operation>,
    ) -> Result<()> {
        for op in source {
            if let Some(callee) = op.callee().filter(|_| (self.should_inline)(op)) {
                self.inline(op, callee, frame, target)?;
                continue;
            }
            let mut copy = op.clone();
            copy.operands = frame.read(&op.operands);
            copy.location = op.location.called_from(&frame.call_site);
            for (block, original) in copy.blocks_mut().zip(op.blocks()) {
                *block = self.copy_block(original, frame)?;
            }
            copy.results = frame.define(&op.results, &mut self.values);
            target.push(copy);
        }
        Ok(())
    }

    fn inline(
        &mut self,
        call: &'a Operation,
        name: &'a str,
        frame: &mut Frame<'a>,
        target: &mut Vec<Operation>,
    ) -> Result<()> {
        let Some(&callee) = self.functions.get(name) else {
            return Err(call.error(format!("calls @{name}, which the module does not define")));
        };
        if self.stack.contains(&name) {
            return Err(call.error(format!("calls @{name} recursively, which is not supported")));
        }
        if self.stack.len() > DEEPEST_CALL {
            return Err(call.error(format!("is nested more than {DEEPEST_CALL} calls deep")));
        }
        let body = callee.body();
        let fits = body.arguments.len() == call.operands.len() && body.returned().len() == call.results.len();
        let Some((_, operations)) = body.operations.split_last().filter(|_| fits && callee.region.blocks.len() == 1)
        else {
            return Err(call.error(format!("does not match the arguments and results of @{name}")));
        };
        let mut inner = Frame {
            callee_values: Some(&callee.values),
            renamed: body.arguments.iter().copied().zip(frame.read(&call.operands)).collect(),
            call_site: call.location.called_from(&frame.call_site),
        };
        self.stack.push(name);
        self.copy_operations(operations, &mut inner, target)?;
        self.stack.pop();
        frame.renamed.extend(call.results.iter().copied().zip(inner.read(body.returned())));
        Ok(())
    }
}
