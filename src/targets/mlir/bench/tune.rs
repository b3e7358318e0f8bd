//! `--tune`: times the spellings of each distinct unit by itself, and marks the units with the fastest.

use std::collections::{BTreeMap, HashMap};

use super::{Compiler, Program, Timing};
use crate::choice::Choice;
use crate::error::Result;
use crate::flag::{TUNE, WRITE_SPEC};
use crate::import;
use crate::ir::{Attribute, Extractor, Function, Index, Module, Operation};
use crate::model::units::marks::{self, Step};
use crate::model::{Constants, Model};
use crate::options::spec::Spelling;
use crate::progress::Progress;
use crate::rewrite::recipe::{SavedRecipe, SavedUnit};
use crate::targets::mlir::lower::{self, Lowering};
use crate::wording::{count, list};

/// Timings vary, and a unit by itself finds its weight in the cache. So the table yields only to a clear gain.
const LEAST_GAIN: f64 = 1.1;

pub struct Tuning {
    /// By the names of the units.
    pub spellings: HashMap<String, Spelling>,
    pub notes: Vec<String>,
}

/// Units that differ only in their numbers.
struct Shape {
    names: Vec<String>,
    /// The first of them, with its casts.
    function: Function,
    spellings: Vec<Spelling>,
}

/// `model` is in the qcast form. Units that the spec gives a spelling keep it.
pub fn tune(model: &mut Model, compiler: &dyn Compiler, progress: &dyn Progress) -> Result<Tuning> {
    let shapes = distinct_shapes(&model.function, compiler.lowering())?;
    let mut programs = Vec::new();
    for shape in &shapes {
        for &spelling in &shape.spellings {
            programs.push(program_of(shape, spelling, compiler)?);
        }
    }
    let mut timings = compiler.time(&programs, progress)?.into_iter();

    let (mut spellings, mut changed) = (HashMap::new(), BTreeMap::<_, Vec<_>>::new());
    for shape in &shapes {
        let of_shape: Vec<_> = timings.by_ref().take(shape.spellings.len()).collect();
        let spelling = shape.spellings[winner(&of_shape)];
        spellings.extend(shape.names.iter().map(|name| (name.clone(), spelling)));
        if spelling != shape.spellings[0] {
            changed.entry(spelling).or_default().extend(&shape.names);
        }
    }
    mark(&mut model.function, &spellings);

    let timed = count(shapes.len(), "unit shape");
    let mut notes = vec![format!("{TUNE} has timed {timed}; {WRITE_SPEC} records the spellings that it chose")];
    for (spelling, names) in changed {
        notes.push(format!("{}: spelled `{}`, which is faster on this machine", list(names), spelling.name()));
    }
    Ok(Tuning { spellings, notes })
}

/// The position of the best of `timings`, the first of which is the table's choice.
fn winner(timings: &[Timing]) -> usize {
    let (mut best, mut least) = (0, timings[0].as_ref().map_or(f64::INFINITY, |usual| usual / LEAST_GAIN));
    for (position, timing) in timings.iter().enumerate().skip(1) {
        if let Ok(milliseconds) = *timing
            && milliseconds < least
        {
            (best, least) = (position, milliseconds);
        }
    }
    best
}

fn distinct_shapes(function: &Function, lowering: Lowering) -> Result<Vec<Shape>> {
    let (index, extractor) = (Index::new(function), Extractor::new(function));
    let constants = Constants::new(&index);
    let recipe = SavedRecipe::read(&constants)?;
    let mut shapes: BTreeMap<String, Shape> = BTreeMap::new();
    for (saved, spellings) in recipe.units.iter().zip(lower::spellings_of_units(&constants, &recipe, lowering)) {
        // The layers of a loop must all be spelled alike, and what lies in one cannot run by itself.
        let is_apart = !saved.unit.is_nested && !saved.unit.is_layer_of_loop();
        let has_sizes = saved.unit.operands.iter().all(|operand| operand.ty.shape().is_some());
        if spellings.len() < 2 || saved.spelling().is_some() || !is_apart || !has_sizes {
            continue;
        }
        let types: Vec<_> = saved.unit.operands.iter().map(|operand| operand.ty.to_string()).collect();
        let key = format!("{types:?} {:?} {:?} {spellings:?}", saved.unit.geometry, saved.label);
        let name = saved.unit.name.clone();
        if let Some(shape) = shapes.get_mut(&key) {
            shape.names.push(name);
        } else {
            shapes
                .insert(key, Shape { names: vec![name], function: cut_out(&constants, &extractor, saved)?, spellings });
        }
    }
    Ok(shapes.into_values().collect())
}

/// From the float inputs to the unit's own result.
fn cut_out(constants: &Constants, extractor: &Extractor, saved: &SavedUnit) -> Result<Function> {
    let is_cast = |op: &Operation| {
        let scales_rows = matches!(Step::of(op), Some(Step::Cast | Step::Rescale));
        op.is_quantize() || op.is_dequantize() || op.stablehlo() == "convert" || scales_rows
    };
    let varying = saved.op.operands.iter().filter(|&&operand| !constants.is_constant(operand));
    let mut inputs: Vec<_> = varying.map(|&operand| constants.index.source(operand, is_cast)).collect();
    inputs.dedup();
    extractor.extract(&inputs, &[saved.unit.result])
}

fn program_of(shape: &Shape, spelling: Spelling, compiler: &dyn Compiler) -> Result<Program> {
    let mut function = shape.function.clone();
    mark(&mut function, &HashMap::from([(shape.names[0].clone(), spelling)]));
    let mut model =
        import::import(Module { functions: vec![function], ..Module::default() }, Some(&shape.function.name))?;
    lower::lower(&mut model, compiler.lowering())?;
    Program::new(model.into_module(), &shape.function.name, compiler, false)
}

fn mark(function: &mut Function, spellings: &HashMap<String, Spelling>) {
    function.body_mut().walk_mut(&mut |op| {
        if let Some(spelling) = marks::text(op, marks::NAME).and_then(|name| spellings.get(name)) {
            op.set(marks::SPELLING, Attribute::string(spelling.name()));
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_yields_only_to_a_clear_gain_or_a_refusal() {
        assert_eq!(winner(&[Ok(1.0), Ok(0.95)]), 0);
        assert_eq!(winner(&[Ok(1.0), Ok(0.8), Err("refused".into()), Ok(0.7)]), 3);
        assert_eq!(winner(&[Err("refused".into()), Ok(9.0)]), 1);
    }
}
