//! Lowers the operations that have regions.

use std::collections::HashMap;

use super::captured;
use super::graph::{Slot, Work};
use super::lowering::Lowering;
use super::program::{Action, Context, Program};
use crate::ops::{Body, Formula};
use crate::view::View;
use quantize_base::error::{Result, bail, error};
use quantize_base::flag::MAX_LOOP_TRIPS;
use quantize_base::limits::{Limits, check_cancelled};
use quantize_ir::{Block, Operation, Scalar};

impl Lowering<'_> {
    /// A program for each region, and the slots that all of them take after their own arguments.
    /// Constants are handed in while planning, so that they fold inside.
    fn regions(&mut self, op: &Operation) -> Result<(Vec<Program>, Vec<Slot>)> {
        let values = captured(op);
        let mut stored = HashMap::new();
        let mut passed = Vec::new();
        for slot in self.read(&values) {
            match self.stored_parts(slot)? {
                Some(views) => _ = stored.insert(slot, views),
                None => passed.push(slot),
            }
        }
        passed.sort_unstable();
        passed.dedup();
        let mut programs = Vec::new();
        for block in op.blocks() {
            let mut inner = Lowering::new(self.values, self.precision, self.refused);
            inner.spare_bytes = self.spare_bytes.clone();
            let arguments: Vec<_> = passed.iter().map(|&slot| inner.graph.argument(self.graph.scalar(slot))).collect();
            let renamed: HashMap<_, _> = passed.iter().zip(&arguments).collect();
            for (value, outer) in values.iter().filter_map(|value| self.slots.get_key_value(value)) {
                let mut slots = Vec::new();
                for slot in outer {
                    let Some(views) = stored.get(slot).cloned() else {
                        slots.push(*renamed[slot]);
                        continue;
                    };
                    let constants: Vec<_> = views.into_iter().map(|view| inner.graph.constant(view)).collect();
                    slots.push(match constants[..] {
                        [constant] => inner.graph.convert(constant, self.graph.scalar(*slot))?,
                        _ => inner.graph.elementwise(Formula::Dequantize, &constants, Scalar::F32)?,
                    });
                }
                inner.slots.insert(*value, slots);
            }
            programs.push(inner.block(&block.arguments, work_of(block), block.returned(), &arguments)?);
        }
        Ok((programs, passed))
    }

    /// What `slot` holds if it is known while planning: one constant, or codes with their zero points and scales.
    fn stored_parts(&mut self, slot: Slot) -> Result<Option<Vec<View>>> {
        let slot = self.with_groups_spread(self.graph.narrow_weight(slot).unwrap_or(slot))?;
        Ok(self.graph.values(&self.graph.quantized_weight(slot).map_or(vec![slot], Vec::from)))
    }

    /// The regions of an operation that applies them to single elements.
    pub fn bodies(&mut self, op: &Operation) -> Result<(Vec<Body>, Vec<Slot>)> {
        let (programs, passed) = self.regions(op)?;
        let mut bodies = Vec::new();
        for (program, block) in programs.into_iter().zip(op.blocks()) {
            bodies.push(Body {
                run: Box::new(move |arguments| program.run_unobserved(arguments)),
                results: self.scalars(block.returned())?,
                is_elementwise: work_of(block).iter().all(|op| self.is_scalar_formula(op)),
                combiner: self.combiner(block),
                captured: passed.len(),
            });
        }
        Ok((bodies, passed))
    }

    /// Whether `op` works on scalars, and would do the same to whole tensors.
    fn is_scalar_formula(&self, op: &Operation) -> bool {
        let name = op.name.split_once('.').unwrap_or_default().1;
        let is_formula = op.is_quantize() || op.is_dequantize() || matches!(Formula::of(name, op), Ok(Some(_)));
        (is_formula || op.is_constant()) && self.types(&op.results).iter().all(|ty| ty.rank() == Some(0))
    }

    /// The function that is all of `block`, if it applies to the stored values of its two arguments.
    fn combiner(&self, block: &Block) -> Option<Formula> {
        let ([op], &[a, b]) = (work_of(block), &block.arguments[..]) else { return None };
        let is_whole = (op.operands == [a, b] || op.operands == [b, a]) && block.returned() == op.results;
        let keeps_codes =
            matches!(op.stablehlo(), "maximum" | "minimum") && self.values[a] == self.values[op.results[0]];
        Formula::of(op.stablehlo(), op)
            .ok()?
            .filter(|_| is_whole && (keeps_codes || self.values[a].quantized().is_none()))
    }

    pub fn lower_while(&mut self, op: &Operation, mut inputs: Vec<Slot>, results: &[Scalar]) -> Result<Vec<Slot>> {
        let (programs, passed) = self.regions(op)?;
        let count = inputs.len();
        inputs.extend(passed);
        let repeat: Action = Box::new(move |mut state, context| {
            let captured = state.split_off(count);
            run_loop(&programs[0], &programs[1], state, &captured, context)
        });
        Ok(self.graph.push(Work::Action(repeat), &inputs, results, !op.is_pure()))
    }

    pub fn lower_branches(&mut self, op: &Operation, mut inputs: Vec<Slot>, results: &[Scalar]) -> Result<Vec<Slot>> {
        let (programs, passed) = self.regions(op)?;
        let is_if = op.stablehlo() == "if";
        inputs.extend(passed);
        let choose: Action = Box::new(move |mut views, context| {
            let choice = flag(&views.remove(0))? ^ i64::from(is_if);
            let last = programs.len() - 1;
            programs[usize::try_from(choice).map_or(last, |choice| choice.min(last))].run(views, context)
        });
        Ok(self.graph.push(Work::Action(choose), &inputs, results, !op.is_pure()))
    }
}

fn run_loop(
    condition: &Program,
    body: &Program,
    mut state: Vec<View>,
    captured: &[View],
    context: &mut Context,
) -> Result<Vec<View>> {
    let is_outermost = context.trips.is_none();
    while flag(&condition.run([&state, captured].concat(), context)?[0])? != 0 {
        count_trip(context)?;
        state.extend_from_slice(captured);
        state = body.run(state, context)?;
    }
    if is_outermost {
        context.trips = None;
    }
    Ok(state)
}

/// The operations before the terminator.
fn work_of(block: &Block) -> &[Operation] {
    block.operations.split_last().map_or(&[], |(_, work)| work)
}

fn flag(view: &View) -> Result<i64> {
    match view.splat() {
        Some(flag) if view.len() == 1 => Ok(flag as i64),
        _ => bail!("a condition has shape {:?}, but must be one number", view.shape),
    }
}

fn count_trip(context: &mut Context) -> Result<()> {
    check_cancelled()?;
    let (trips, limit) = (context.trips.get_or_insert(0), Limits::current().most_loop_trips);
    *trips += 1;
    if *trips > limit {
        let error = error!("`stablehlo.while` has not ended after {limit} trips");
        return Err(error.help(format!("if the loop is meant to run longer, raise the limit with {MAX_LOOP_TRIPS}")));
    }
    Ok(())
}
