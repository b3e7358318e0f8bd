//! Keeps a compiler from fusing the operations that it cannot compile together.

use std::collections::HashSet;

use crate::error::Result;
use crate::ir::{self, Function, Index, Operation, Value};
use crate::model::Constants;
use crate::model::units::marks::Step;

/// Puts a barrier after each reduction, and after each value that is both on its way to a dot and used otherwise.
pub fn limit_fusion(function: &mut Function) -> Result<()> {
    let index = Index::new(function);
    let (constants, operations) = (Constants::new(&index), function.operations());
    let reduced = operations.iter().filter(|op| op.stablehlo() == "reduce").flat_map(|op| op.results.iter().copied());
    let readers = operations.iter().filter(|op| op.is_quantize() || matches!(op.stablehlo(), "dot" | "dot_general"));
    let forks = readers.flat_map(|op| &op.operands).filter_map(|&operand| fork_above(&constants, operand));
    // IREE loses a dynamic size behind a barrier.
    let can_be_barred = |&value: &Value| index.ty(value).quantized().is_none() && index.ty(value).shape().is_some();
    let barred: HashSet<_> = reduced.chain(forks).filter(can_be_barred).collect();
    function.rewrite(|builder, mut op| {
        let mut barriers = Vec::new();
        for result in op.results.iter_mut().filter(|result| barred.contains(result)) {
            let computed = builder.values.add(builder.ty(*result));
            barriers.push(Operation::new("stablehlo.optimization_barrier", &[computed], &[*result]));
            *result = computed;
        }
        builder.push(op);
        for barrier in barriers {
            builder.emit(barrier);
        }
        Ok(())
    })?;
    ir::finish_pass("limit-fusion", function)
}

/// The last value on the way to `operand` that something else reads too.
fn fork_above(constants: &Constants, operand: Value) -> Option<Value> {
    let index = constants.index;
    let is_on_the_way = |op: &Operation| {
        let prepares = op.is_rearrangement() || op.stablehlo() == "convert" || Step::of(op) == Some(Step::Smoothing);
        prepares && index.only_reader(op.results[0]).is_some()
    };
    let source = index.source(operand, is_on_the_way);
    let is_cast = |op: &Operation| op.is_dequantize() || Step::of(op).is_some();
    // Behind a barrier, IREE would copy a cache that is updated in place onto itself, which it then refuses to do.
    let is_update = |op: &Operation| matches!(op.stablehlo(), "dynamic_update_slice" | "scatter");
    let is_stored =
        constants.is_constant(source) || index.definition(source).is_some_and(|op| is_cast(op) || is_update(op));
    (!is_stored && index.only_reader(source).is_none()).then_some(source)
}
