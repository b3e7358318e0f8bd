//! Turns a parsed module into one StableHLO function in which each layer stands on its own.

mod compressed;
mod cumulative;
mod downgrade;
mod hlo;
mod loops;
mod mhlo;
mod ragged;
mod regions;
mod scalars;
mod sharding;
pub mod tensorflow;
#[cfg(test)]
mod tests;
mod translate;

use std::collections::{HashMap, HashSet};

pub use downgrade::{Arithmetic, downgrade, notes_on_new_operations};
pub use regions::dissolve;
pub use sharding::settle_shardings;

use crate::error::Result;
use crate::ir::{self, Function, Module, Operation};
use crate::model::{Model, drop_unreachable};

/// The model as the stages take it, in operations that every supported runtime has.
pub fn import(module: Module, entry: Option<&str>) -> Result<Model> {
    import_with(module, entry, Arithmetic::Portable)
}

/// As [`import`], with every public function that has a layer. Beside a `@main`,
/// one that cannot be imported stays as it is, with a note.
pub fn import_all(module: Module, notes: &mut Vec<String>) -> Result<Model> {
    let (positions, has_default) = (module.public_entries(None)?, module.entry(None).is_ok());
    let import_alone = |position: usize, hidden: &[usize], name: Option<&str>| {
        let mut module = module.clone();
        for &other in hidden.iter().filter(|&&other| other != position) {
            module.functions[other].visibility = Some("private".into());
        }
        import(module, name)
    };

    let (mut others, mut joined_positions) = (Vec::new(), Vec::new());
    for &position in &positions[1..] {
        let name = &module.functions[position].name;
        if module.functions[position].region.blocks.len() > 1 {
            continue;
        }
        match import_alone(position, &positions, Some(name)) {
            Ok(model) if has_default && !has_layers(&model.function) => {}
            Ok(model) => {
                others.push(model);
                joined_positions.push(position);
            }
            Err(error) if has_default => notes.push(format!("@{name} is left as it is: {}", error.message())),
            Err(error) => return Err(error),
        }
    }
    let first = (!has_default).then(|| module.functions[positions[0]].name.clone());
    if others.is_empty() || module.functions[positions[0]].region.blocks.len() > 1 {
        return import(module, first.as_deref());
    }

    let Model { function, mut rest, .. } = import_alone(positions[0], &joined_positions, first.as_deref())?;
    let mut functions = vec![function];
    for other in others {
        functions.push(other.function);
        for callee in other.rest.functions {
            if rest.function(&callee.name).is_none() {
                rest.functions.push(callee);
            }
        }
    }
    rest.functions.retain(|kept| functions.iter().all(|entry| entry.name != kept.name));
    Model::joined(functions, rest)
}

/// For open sizes JAX wraps the function in a `main` that works them out, and leaves the names behind. The sizes come
/// first among the wrapped function's arguments.
fn name_arguments_of_wrapper(module: &mut Module, entry: usize) {
    let count = module.functions[entry].arguments().len();
    let mut callees = module.functions[entry].operations().into_iter().filter_map(Operation::callee);
    let wrapped =
        callees.find(|callee| callee.contains("_wrapped_jax_export_main")).and_then(|name| module.function(name));
    let Some(locations) = wrapped.map(|wrapped| &wrapped.body().argument_locations) else { return };
    let Some(first) = locations.len().checked_sub(count) else { return };
    let named = locations[first..].to_vec();
    let locations = &mut module.functions[entry].body_mut().argument_locations;
    if locations.iter().all(|location| location.name().is_none()) {
        *locations = named;
    }
}

/// Text spells a plain reducer in one word, so it has the location of its reduction once it is read back. Giving it that
/// at once makes the bytecode the same whether or not a module has been saved as text on the way.
fn locate_reducer_at_reduction(op: &mut Operation) {
    let (is_reduction, location) = (op.stablehlo() == "reduce", op.location.clone());
    for body in op.blocks_mut().filter(|body| is_reduction && body.operations.len() == 2) {
        body.argument_locations.clear();
        body.operations.iter_mut().for_each(|inner| inner.location = location.clone());
    }
}

fn has_layers(function: &Function) -> bool {
    function.operations().iter().any(|op| is_layer(op) || op.is_quantize() || op.is_dequantize())
}

fn is_layer(op: &Operation) -> bool {
    matches!(op.stablehlo(), "dot" | "dot_general" | "convolution" | "gather") || op.quant() == "stats"
}

/// A model that is only run and never written, and so keeps the rounding that its file asks for.
pub fn import_to_run(module: Module, entry: Option<&str>) -> Result<Model> {
    import_with(module, entry, Arithmetic::Exact)
}

fn import_with(mut module: Module, entry: Option<&str>, arithmetic: Arithmetic) -> Result<Model> {
    let position = module.entry(entry)?;
    module.stored_bytes = None;
    downgrade(&mut module, arithmetic)?;
    let is_tensorflow = tensorflow::is_tensorflow(&module);
    for function in &mut module.functions {
        dissolve(function)?;
        function.body_mut().walk_mut(&mut mhlo::respell);
        hlo::attach_reducers(function);
        function.body_mut().walk_mut(&mut locate_reducer_at_reduction);
    }
    if is_tensorflow {
        tensorflow::prepare(&mut module, position)?;
    }
    name_arguments_of_wrapper(&mut module, position);
    let plain = functions_without_units(&module);
    let should_inline =
        |call: &Operation| call.name == "func.call" || call.callee().is_none_or(|name| !plain.contains(name));
    let mut function = ir::inline_calls(&module, &module.functions[position], &should_inline)?;
    module.functions.remove(position);
    if is_tensorflow {
        function.remove_dead_code();
    } else {
        ir::verify(&function)?;
    }
    sharding::constraints_to_marks(&mut function)?;
    translate::translate(&mut function)?;
    if is_tensorflow {
        tensorflow::finish(&mut function, &mut module)?;
        // Runtimes look for `@main`, and TensorFlow makes up a name for each export.
        if entry.is_none() && module.function("main").is_none() {
            function.name = "main".into();
        }
    }
    ir::verify(&function)?;
    loops::hoist_invariants(&mut function);
    function.remove_dead_code();

    // The callees go now, so that folding can free the weights that they hold.
    module.functions.insert(0, function);
    drop_unreachable(&mut module);
    Ok(Model::new(module.functions.remove(0), module))
}

/// A composite stays whole if nothing inside it can be quantized.
fn functions_without_units(module: &Module) -> HashSet<String> {
    let mut plain: HashSet<_> = module.functions.iter().map(|function| function.name.clone()).collect();
    let (mut callers, mut holders): (HashMap<_, Vec<_>>, _) = (HashMap::new(), Vec::new());
    for function in &module.functions {
        for op in function.operations() {
            match op.callee() {
                Some(callee) if plain.contains(callee) => callers.entry(callee).or_default().push(&*function.name),
                Some(_) => holders.push(&*function.name),
                None if is_layer(op) => holders.push(&*function.name),
                None => {}
            }
        }
    }
    while let Some(holder) = holders.pop() {
        plain.remove(holder);
        holders.extend(callers.remove(holder).unwrap_or_default());
    }
    plain
}
