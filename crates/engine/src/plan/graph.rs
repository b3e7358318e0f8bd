//! The work of one block, with constants folded as it is added.

use std::sync::Arc;

use super::program::Action;
use crate::number::integer_range;
use crate::ops::{Contraction, Elementwise, Formula, Kernel, ShapeRule};
use crate::view::View;
use quantize_base::error::Result;
use quantize_ir::{Operation, Scalar};

/// One tensor of a graph.
pub type Slot = usize;

pub enum Work {
    Elementwise(Elementwise),
    Contraction(Box<Contraction>, ShapeRule),
    Action(Action),
}

pub struct Node {
    pub work: Work,
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
    /// Whether it runs even if nothing reads its outputs.
    pub has_effect: bool,
    pub origin: Arc<Operation>,
}

pub enum Known {
    Nothing,
    Constant(View),
    /// The output of the node at this position.
    Node(usize),
}

#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub slots: Vec<(Scalar, Known)>,
    /// The operation that new nodes come from, without its regions.
    pub origin: Arc<Operation>,
}

impl Graph {
    fn slot(&mut self, scalar: Scalar, known: Known) -> Slot {
        self.slots.push((scalar, known));
        self.slots.len() - 1
    }

    pub fn argument(&mut self, scalar: Scalar) -> Slot {
        self.slot(scalar, Known::Nothing)
    }

    pub fn constant(&mut self, view: View) -> Slot {
        self.slot(view.scalar(), Known::Constant(view))
    }

    pub fn scalar(&self, slot: Slot) -> Scalar {
        self.slots[slot].0
    }

    pub fn value(&self, slot: Slot) -> Option<&View> {
        if let Known::Constant(view) = &self.slots[slot].1 { Some(view) } else { None }
    }

    pub fn values(&self, slots: &[Slot]) -> Option<Vec<View>> {
        slots.iter().map(|&slot| self.value(slot).cloned()).collect()
    }

    /// The formula that computes `slot` at run time, and its operands.
    pub fn formula_of(&self, slot: Slot) -> Option<(Formula, &[Slot])> {
        let Known::Node(node) = self.slots[slot].1 else { return None };
        let Node { work: Work::Elementwise(operation), inputs, .. } = &self.nodes[node] else { return None };
        Some((operation.formula, inputs))
    }

    pub fn push(&mut self, work: Work, inputs: &[Slot], results: &[Scalar], has_effect: bool) -> Vec<Slot> {
        let outputs: Vec<_> = results.iter().map(|&scalar| self.slot(scalar, Known::Node(self.nodes.len()))).collect();
        let origin = self.origin.clone();
        self.nodes.push(Node { work, inputs: inputs.to_vec(), outputs: outputs.clone(), has_effect, origin });
        outputs
    }

    /// A kernel that fails on constants is left to fail at run time, as its branch may not be taken.
    pub fn kernel(&mut self, kernel: Kernel, inputs: &[Slot], results: &[Scalar]) -> Vec<Slot> {
        match self.values(inputs).and_then(|views| kernel(views).ok()) {
            Some(views) => views.into_iter().map(|view| self.constant(view)).collect(),
            None => self.push(Work::Action(Box::new(move |views, _| kernel(views))), inputs, results, false),
        }
    }

    pub fn elementwise(&mut self, formula: Formula, inputs: &[Slot], result: Scalar) -> Result<Slot> {
        let operands: Vec<_> = inputs.iter().map(|&input| self.scalar(input)).collect();
        let Some(operation) = Elementwise::new(formula, &operands, result) else {
            let operands: Vec<_> = operands.iter().map(Scalar::to_string).collect();
            return Err(self.origin.error(format!("is not defined from ({}) to {result}", operands.join(", "))));
        };
        if let Some(slot) = self.simplified(&operation, inputs) {
            return Ok(slot);
        }
        let stays_narrow =
            matches!(formula, Formula::Convert) && result == Scalar::F32 && self.is_mapped_half(inputs[0]);
        Ok(match self.values(inputs).filter(|_| !stays_narrow).and_then(|views| operation.run(views).ok()) {
            Some(view) => self.constant(view),
            None => self.push(Work::Elementwise(operation), inputs, &[result], false)[0],
        })
    }

    pub fn convert(&mut self, slot: Slot, scalar: Scalar) -> Result<Slot> {
        self.elementwise(Formula::Convert, &[slot], scalar)
    }

    fn is_mapped_half(&self, slot: Slot) -> bool {
        self.value(slot).is_some_and(|view| view.is_mapped() && view.scalar().is_half())
    }

    /// The constant of half floats that `slot` is widened from, if that stays in its file.
    pub fn narrow_weight(&self, slot: Slot) -> Option<Slot> {
        let (Formula::Convert, &[source]) = self.formula_of(slot)? else { return None };
        (self.scalar(slot) == Scalar::F32 && self.is_mapped_half(source)).then_some(source)
    }

    /// The codes, zero points and scales of `slot`, if it is a weight that stays quantized in memory.
    /// All three are constants of its shape.
    pub fn quantized_weight(&self, slot: Slot) -> Option<[Slot; 3]> {
        let (Formula::Dequantize, &[codes, zero, scale]) = self.formula_of(slot)? else { return None };
        let views = self.values(&[codes, zero, scale])?;
        (is_weight(&views[0]) && views.iter().all(|view| view.shape == views[0].shape)).then_some([codes, zero, scale])
    }

    /// Drops conversions that change nothing, sees casts in plain arithmetic, and keeps weights
    /// quantized through every spelling of `(codes - zero) * scale`.
    fn simplified(&mut self, operation: &Elementwise, inputs: &[Slot]) -> Option<Slot> {
        let (formula, operand, result) = (operation.formula, operation.operand, operation.result);
        if matches!(formula, Formula::Convert) && operand == result {
            return Some(inputs[0]);
        }
        if result != Scalar::F32 {
            let is_cast = matches!(formula, Formula::Convert) && operand == Scalar::F32 && result.is_integer();
            return if is_cast { self.spelled_out_quantize(inputs[0], result) } else { None };
        }
        let number = |value| Some(View::number(Scalar::F32, value));
        let mut parts = match (formula, self.quantized_weight(inputs[0])) {
            (Formula::Convert, _) => vec![self.value(inputs[0])?.clone(), number(0.0)?, number(1.0)?],
            (Formula::Dequantize, _) => self.values(inputs)?,
            (_, Some(weight)) if formula.is("subtract") || formula.is("multiply") => {
                let (mut parts, other) = (self.values(&weight)?, self.value(inputs[1])?.clone());
                let is_free =
                    parts[2].splat() == Some(1.0) && (formula.is("multiply") || parts[1].splat() == Some(0.0));
                if !is_free {
                    return None;
                }
                parts[if formula.is("multiply") { 2 } else { 1 }] = other;
                parts
            }
            _ => return None,
        };
        if !is_weight(&parts[0]) {
            return None;
        }
        crate::ops::spread_to_one_shape(&mut parts).ok()?;
        let operation = Elementwise { formula: Formula::Dequantize, operand: parts[0].scalar(), result };
        let parts: Vec<_> = parts.into_iter().map(|view| self.constant(view)).collect();
        self.push(Work::Elementwise(operation), &parts, &[result], false).pop()
    }

    /// One node for the codes of `rounded`, if that is `round(min(max(x / scale + zero, least), greatest))`.
    fn spelled_out_quantize(&mut self, rounded: Slot, result: Scalar) -> Option<Slot> {
        let operands =
            |slot: Slot, name: &str| self.formula_of(slot).filter(|(formula, _)| formula.is(name)).map(|found| found.1);
        let (lowest, highest) = integer_range(result);
        let code = |slot: Slot| {
            let is_code = |number: &f64| number.fract() == 0.0 && (lowest as f64..=highest as f64).contains(number);
            self.value(slot)?.splat().filter(is_code).map(|number| number as i64)
        };
        let capped = operands(operands(rounded, "round_nearest_even").filter(|_| result.bits() <= 16)?[0], "minimum")?;
        let raised = operands(capped[0], "maximum")?;
        let (least, greatest) = (code(raised[1])?, code(capped[1])?);
        let (steps, zero) = operands(raised[0], "add").map_or((raised[0], None), |terms| (terms[0], Some(terms[1])));
        let &[x, scale] = operands(steps, "divide").filter(|_| least <= greatest)? else { return None };
        let zero = zero.unwrap_or_else(|| self.constant(View::number(Scalar::F32, 0.0)));
        self.elementwise(Formula::Quantize(least, greatest), &[x, zero, scale], result).ok()
    }
}

/// Whether `codes` are bytes, and enough of them that floats would be a waste of memory.
fn is_weight(codes: &View) -> bool {
    const FEWEST: usize = 1 << 12;
    codes.scalar().is_integer() && codes.scalar().bytes() == 1 && codes.distinct() >= FEWEST
}
