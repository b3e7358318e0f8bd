//! Which values end in a logarithm, a root or a divisor, and so must keep their sign and their epsilon.

use crate::ir::{Index, Operation, Value};
use crate::model::Constants;

/// How a value gets to an operation that is not defined for every number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    #[default]
    Never,
    /// Through sums and products with other values, which keep a sign only if all terms have it.
    Mixed,
    /// Through nothing but constants and data movement.
    Direct,
}

pub struct Domains(Vec<Reach>);

impl Domains {
    pub fn find(constants: &Constants) -> Self {
        let index = constants.index;
        let mut reaches = vec![Reach::Never; index.function.values.len()];
        for op in index.function.operations().into_iter().rev() {
            let Some(onward) = op.results.iter().map(|result| reaches[result.index()]).max() else { continue };
            for (side, operand) in op.operands.iter().enumerate() {
                let reach = if is_restricted(index, op, side) {
                    Reach::Direct
                } else if onward == Reach::Never || hides_sign(op) {
                    Reach::Never
                } else if has_one_varying_operand(constants, op) {
                    onward
                } else {
                    Reach::Mixed
                };
                reaches[operand.index()] = reaches[operand.index()].max(reach);
            }
        }
        Self(reaches)
    }

    /// Whether an offset on a unit's `result` could take the model out of a domain. It can where the
    /// model relies on the result's sign, which weights that all have one sign are the mark of.
    pub fn restricts(&self, result: Value, has_one_sign: impl FnOnce() -> bool) -> bool {
        match self.0[result.index()] {
            Reach::Never => false,
            Reach::Mixed => has_one_sign(),
            Reach::Direct => true,
        }
    }

    /// Whether rounding `value` to a grid could turn an epsilon into a zero that is not allowed.
    pub fn is_next_to_restriction(&self, value: Value) -> bool {
        self.0[value.index()] == Reach::Direct
    }
}

fn is_restricted(index: &Index, op: &Operation, side: usize) -> bool {
    match (op.stablehlo(), side) {
        ("log" | "log2" | "log_plus_one" | "sqrt" | "rsqrt", 0) | ("divide" | "remainder", 1) => true,
        ("power", 0) => !index.splat(op.operands[1]).is_some_and(|power| power >= 0.0 && power.fract() == 0.0),
        _ => op.name == "chlo.lgamma" || op.name == "chlo.digamma",
    }
}

/// True if the result is safe for a logarithm whatever the operand's sign.
fn hides_sign(op: &Operation) -> bool {
    match op.stablehlo() {
        "multiply" => op.operands[0] == op.operands[1],
        "abs" | "exponential" | "exp2" | "logistic" | "power" | "compare" | "get_dimension_size" => true,
        _ => op.name == "chlo.square",
    }
}

fn has_one_varying_operand(constants: &Constants, op: &Operation) -> bool {
    let is_fixed = |value: Value| constants.is_constant(constants.index.source(value, Operation::is_broadcast));
    match op.stablehlo() {
        "add" | "subtract" | "multiply" | "divide" | "maximum" | "minimum" | "clamp" | "negate" | "convert" => {
            op.operands.iter().filter(|&&operand| !is_fixed(operand)).count() <= 1
        }
        _ => op.is_data_movement() || op.is_quantize() || op.is_dequantize() || op.quant() == "stats",
    }
}
