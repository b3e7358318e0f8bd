//! Checks that operations have the operands, types and shapes that their definitions demand.

use super::shapes::{agree, result_dims};
use super::{Block, Function, Granularity, Operation, Scalar, Storage, Type, Value, Values};
use crate::require;
use quantize_base::error::{Result, bail};

/// Checks the operations of StableHLO and the quantization dialects. Others pass as they are.
pub fn verify(function: &Function) -> Result<()> {
    let mut verifier = Verifier { values: &function.values, visible: vec![false; function.values.len()] };
    let [body] = &function.region.blocks[..] else { return Ok(()) };
    let Some(end) = body.operations.last().filter(|op| op.name.ends_with(".return")) else {
        bail!("@{} does not end with `func.return`", function.name);
    };
    verifier.block(body, true)?;
    let declared: Vec<_> = function.result_types.iter().collect();
    matching(end, &verifier.types(&end.operands), &declared, "returns")
}

/// Ends the pass called `name`. Tests and debug builds verify what it has left.
pub fn finish_pass(name: &str, function: &mut Function) -> Result<()> {
    function.remove_dead_code();
    if cfg!(debug_assertions) {
        verify(function).map_err(|error| error.note(format!("after the pass `{name}`")))?;
    }
    Ok(())
}

/// Whether two types can be those of one value.
fn compatible(a: &Type, b: &Type) -> bool {
    match (a, b) {
        (Type::Tuple(a), Type::Tuple(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| compatible(a, b)),
        _ => same_element(a, b) && same_shape(a, b),
    }
}

fn same_shape(a: &Type, b: &Type) -> bool {
    a.dims().zip(b.dims()).is_none_or(|(a, b)| agree(a, b))
}

/// Quantized types may differ in their parameters.
fn same_element(a: &Type, b: &Type) -> bool {
    let kind = |ty: &Type| (ty.element().and_then(|element| element.stored()), ty.quantized().is_some());
    kind(a) == kind(b) && matches!(a, Type::Tuple(_)) == matches!(b, Type::Tuple(_))
}

fn matching(op: &Operation, found: &[&Type], wanted: &[&Type], verb: &str) -> Result<()> {
    let list = |types: &[&Type]| types.iter().map(|ty| brief(ty)).collect::<Vec<_>>().join(", ");
    let is_match = found.len() == wanted.len() && found.iter().zip(wanted).all(|(a, b)| compatible(a, b));
    require!(op, is_match, "{verb} ({}) where ({}) is expected", list(found), list(wanted));
    Ok(())
}

/// A type without its list of scales, which can be very long.
fn brief(ty: &Type) -> String {
    let text = ty.to_string();
    text.split_once('{').map_or(text.clone(), |(head, _)| format!("{head}...>>"))
}

/// The operands, results and regions of the operations that have fixed numbers of them.
fn arity(op: &Operation) -> Option<[usize; 3]> {
    let (operands, results) = (op.operands.len().max(1), op.results.len().max(1));
    Some(match op.stablehlo() {
        "constant" | "iota" => [0, 1, 0],
        "transpose" | "reverse" | "reshape" | "broadcast" | "broadcast_in_dim" | "slice" | "get_dimension_size"
        | "cholesky" | "fft" | "bitcast_convert" | "get_tuple_element" | "dynamic_iota" => [1, 1, 0],
        "pad"
        | "dot"
        | "dot_general"
        | "convolution"
        | "gather"
        | "triangular_solve"
        | "dynamic_reshape"
        | "dynamic_broadcast_in_dim"
        | "set_dimension_size" => [2, 1, 0],
        "dynamic_conv" | "dynamic_gather" | "rng" => [3, 1, 0],
        "real_dynamic_slice" => [4, 1, 0],
        "dynamic_pad" | "batch_norm_inference" => [5, 1, 0],
        "batch_norm_training" => [3, 3, 0],
        "batch_norm_grad" => [5, 3, 0],
        "rng_bit_generator" => [1, 2, 0],
        "concatenate" | "dynamic_slice" => [operands, 1, 0],
        "dynamic_update_slice" => [operands.max(2), 1, 0],
        "reduce" | "reduce_window" => [2 * results, results, 1],
        "scatter" => [2 * results + 1, results, 1],
        "select_and_scatter" => [3, 1, 2],
        "sort" => [results, results, 1],
        "map" => [operands, 1, 1],
        "while" => [op.results.len(), op.results.len(), 2],
        "if" => [1, op.results.len(), 2],
        "case" => [1, op.results.len(), op.regions.len().max(1)],
        "tuple" => [op.operands.len(), 1, 0],
        _ if op.name == "chlo.top_k" => [1, 2, 0],
        _ if op.name == "arith.constant" => [0, 1, 0],
        _ if matches!(op.quant(), "qcast" | "dcast" | "scast" | "stats") => [1, 1, 0],
        _ => [elementwise_operands(op)?, 1, 0],
    })
}

fn elementwise_operands(op: &Operation) -> Option<usize> {
    Some(match op.stablehlo() {
        "abs"
        | "cbrt"
        | "ceil"
        | "convert"
        | "cosine"
        | "count_leading_zeros"
        | "exp2"
        | "exponential"
        | "exponential_minus_one"
        | "floor"
        | "imag"
        | "is_finite"
        | "log"
        | "log2"
        | "log_plus_one"
        | "logistic"
        | "negate"
        | "not"
        | "popcnt"
        | "real"
        | "reduce_precision"
        | "round_nearest_afz"
        | "round_nearest_even"
        | "rsqrt"
        | "sign"
        | "sine"
        | "sqrt"
        | "tan"
        | "tanh"
        | "uniform_quantize"
        | "uniform_dequantize" => 1,
        "add"
        | "and"
        | "atan2"
        | "compare"
        | "complex"
        | "divide"
        | "maximum"
        | "minimum"
        | "multiply"
        | "or"
        | "power"
        | "remainder"
        | "shift_left"
        | "shift_right_arithmetic"
        | "shift_right_logical"
        | "subtract"
        | "xor" => 2,
        "select" | "clamp" | "fma" => 3,
        _ => return None,
    })
}

struct Verifier<'a> {
    values: &'a Values,
    visible: Vec<bool>,
}

impl<'a> Verifier<'a> {
    fn types(&self, values: &[Value]) -> Vec<&'a Type> {
        values.iter().map(|&value| &self.values[value]).collect()
    }

    /// Only in an `ordered` block must a value be defined before its use; graphs have no order.
    fn block(&mut self, block: &Block, ordered: bool) -> Result<()> {
        for argument in &block.arguments {
            self.visible[argument.index()] = true;
        }
        for op in &block.operations {
            let are_defined = !ordered || op.operands.iter().all(|operand| self.visible[operand.index()]);
            require!(op, are_defined, "uses a value before its definition");
            for inner in op.blocks() {
                self.block(inner, ordered && !op.stablehlo().is_empty())?;
            }
            self.operation(op)?;
            for result in &op.results {
                self.visible[result.index()] = true;
            }
        }
        let defined = block.operations.iter().flat_map(|op| &op.results).chain(&block.arguments);
        for value in defined {
            self.visible[value.index()] = false;
        }
        Ok(())
    }

    fn operation(&self, op: &Operation) -> Result<()> {
        let (operands, results) = (self.types(&op.operands), self.types(&op.results));
        for ty in operands.iter().chain(&results) {
            parameters_fit(op, ty)?;
            parameters_in_range(op, ty)?;
        }
        let Some(counts) = arity(op) else { return Ok(()) };
        let found = [operands.len(), results.len(), op.regions.len()];
        for ((found, count), what) in found.into_iter().zip(counts).zip(["operands", "results", "regions"]) {
            require!(op, found == count, "has the wrong number of {what}: {found} in place of {count}");
        }
        let ends = |block: &Block| block.operations.last().is_some_and(|end| end.name.ends_with(".return"));
        let is_whole = op.regions.iter().all(|region| matches!(&region.blocks[..], [block] if ends(block)));
        require!(op, is_whole, "needs one block in each region, which ends with `stablehlo.return`");
        if matches!(op.stablehlo(), "while" | "if" | "case" | "tuple" | "get_tuple_element") {
            return self.structure(op, &operands, &results);
        }
        let are_tensors = operands.iter().chain(&results).all(|ty| ty.element().is_some());
        require!(op, are_tensors, "takes and returns tensors only");
        elements(op, &operands, &results)?;
        self.bodies(op, &operands, &results)?;
        if elementwise_operands(op).is_some() || !op.quant().is_empty() {
            let may_be_scalar = |position| matches!((op.stablehlo(), position), ("select" | "clamp", 0) | ("clamp", 2));
            for (position, ty) in operands.iter().enumerate() {
                let is_fit = same_shape(ty, results[0]) || may_be_scalar(position) && ty.rank() == Some(0);
                require!(op, is_fit, "has shapes that do not match: {} and {}", brief(ty), brief(results[0]));
            }
        }
        if let Some(data) = op.constant() {
            let is_fit = same_shape(&data.ty(), results[0])
                && data.ty().scalar().map(Scalar::bytes) == stored(results[0]).map(Scalar::bytes);
            require!(op, is_fit, "holds {}, but is declared {}", data.ty(), brief(results[0]));
        }
        let dims: Option<Vec<_>> = operands.iter().map(|ty| ty.dims().map(<[_]>::to_vec)).collect();
        match dims.zip(results[0].dims()) {
            Some((dims, declared)) => result_dims(op, &dims, Some(declared)).map(drop),
            None => Ok(()),
        }
    }

    /// The operations that carry tuples and tokens as well as tensors.
    fn structure(&self, op: &Operation, operands: &[&Type], results: &[&Type]) -> Result<()> {
        let blocks: Vec<_> = op.blocks().collect();
        let flag = Type::tensor(&[], if op.stablehlo() == "case" { Scalar::I32 } else { Scalar::Bool });
        match op.stablehlo() {
            "while" => {
                matching(op, operands, results, "takes")?;
                self.signature(op, blocks[0], operands, &[&flag])?;
                self.signature(op, blocks[1], operands, results)
            }
            "tuple" => matching(op, results, &[&Type::Tuple(operands.iter().copied().cloned().collect())], "returns"),
            "get_tuple_element" => {
                let members = if let Type::Tuple(members) = operands[0] { &members[..] } else { &[] };
                let member = op.required("index", |index| members.get(usize::try_from(index.as_integer()?).ok()?))?;
                matching(op, results, &[member], "returns")
            }
            _ => {
                matching(op, operands, &[&flag], "takes")?;
                for block in blocks {
                    self.signature(op, block, &[], results)?;
                }
                Ok(())
            }
        }
    }

    /// The regions that work on single elements.
    fn bodies(&self, op: &Operation, operands: &[&Type], results: &[&Type]) -> Result<()> {
        let scalars = |types: &[&Type]| types.iter().map(|ty| ty.with_dims(Vec::new())).collect::<Vec<_>>();
        let flag = vec![Type::tensor(&[], Scalar::Bool)];
        for (position, block) in op.blocks().enumerate() {
            let (arguments, returned) = match (op.stablehlo(), position) {
                ("map", _) => (scalars(operands), scalars(results)),
                ("sort", _) => (scalars(&operands.iter().flat_map(|&ty| [ty, ty]).collect::<Vec<_>>()), flag.clone()),
                ("select_and_scatter", 0) => (scalars(&[operands[0]; 2]), flag.clone()),
                _ => (scalars(&[results, results].concat()), scalars(results)),
            };
            self.signature(op, block, &arguments.iter().collect::<Vec<_>>(), &returned.iter().collect::<Vec<_>>())?;
        }
        Ok(())
    }

    fn signature(&self, op: &Operation, block: &Block, arguments: &[&Type], results: &[&Type]) -> Result<()> {
        matching(op, &self.types(&block.arguments), arguments, "has a region that takes")?;
        matching(op, &self.types(block.returned()), results, "has a region that returns")
    }
}

fn stored(ty: &Type) -> Option<Scalar> {
    ty.element()?.stored()
}

fn elements(op: &Operation, operands: &[&Type], results: &[&Type]) -> Result<()> {
    let (all, result) = (operands.len(), results[0]);
    // The operands that have the element type of the result, and those that hold indices.
    let (like_result, indices) = match op.stablehlo() {
        "compare" | "complex" => return matching(op, &operands[1..], &operands[..1], "takes"),
        "convert" | "abs" | "real" | "imag" | "is_finite" | "uniform_quantize" | "uniform_dequantize" => return Ok(()),
        "select" => {
            require!(op, operands[0].scalar() == Some(Scalar::Bool), "needs a predicate of type i1");
            (1..all, 0..0)
        }
        "sort" => return matching(op, operands, results, "takes"),
        "scatter" => (0..0, all / 2..all / 2 + 1),
        "dynamic_conv" => (0..0, 2..3),
        "dynamic_iota" => (0..0, 0..1),
        "pad" | "dynamic_pad" | "dynamic_update_slice" | "rng" => (0..2, 2..all),
        "concatenate" | "cholesky" | "triangular_solve" => (0..all, 0..0),
        "broadcast" | "dynamic_gather" | "set_dimension_size" => (0..1, 1..all),
        _ if op.is_data_movement() => (0..1, 1..all),
        _ if elementwise_operands(op).is_some() && result.quantized().is_none() => (0..all, 0..0),
        _ => return Ok(()),
    };
    for ty in &operands[like_result] {
        require!(
            op,
            same_element(ty, result),
            "has element types that do not match: {} and {}",
            brief(ty),
            brief(result)
        );
    }
    for ty in &operands[indices] {
        require!(op, ty.scalar().is_some_and(Scalar::is_integer), "has {} where it needs integers", brief(ty));
    }
    Ok(())
}

/// Checks that each zero point is a code, and that the expressed type holds each scale.
fn parameters_in_range(op: &Operation, ty: &Type) -> Result<()> {
    let Some(quantized) = ty.quantized() else { return Ok(()) };
    // Only StableHLO forbids a zero point among the codes that a narrowed range gives up.
    let codes = if op.stablehlo().is_empty() { Storage::full(quantized.storage.scalar) } else { quantized.storage };
    let (min, max) = (codes.min, codes.max);
    if let Some(zero_point) = quantized.zero_points.iter().find(|zero_point| !(min..=max).contains(zero_point)) {
        let error = op.error(format!("has the zero point {zero_point}, but its codes go from {min} to {max}"));
        return Err(error.help("use a zero point in that range, or a wider storage type"));
    }
    let (name, range) = (quantized.expressed.name(), quantized.expressed.smallest()..=quantized.expressed.largest());
    if let Some(scale) = quantized.scales.iter().find(|scale| !range.contains(scale)) {
        let error = op.error(format!("has the scale {scale:e}, which {name} cannot hold"));
        return Err(error.help(format!("use a scale from {:.2e} to {:.2e}", range.start(), range.end())));
    }
    Ok(())
}

/// Checks that a quantized type has one scale for each channel or block of its tensor.
fn parameters_fit(op: &Operation, ty: &Type) -> Result<()> {
    let Some((quantized, dims)) = ty.quantized().zip(ty.dims()) else { return Ok(()) };
    let is_fit = match &quantized.granularity {
        Granularity::Tensor => true,
        Granularity::Axis(axis) => dims.get(*axis).is_some_and(|&dim| agree(&[dim], &[Some(quantized.scales.len())])),
        Granularity::Blocks { blocks, grid } => {
            let covers = |axis: usize| match blocks.iter().find(|block| block.0 == axis) {
                Some(&(_, size)) => agree(&[dims[axis]], &[grid[axis].checked_mul(size)]),
                None => grid[axis] == 1,
            };
            grid.len() == dims.len() && (0..dims.len()).all(covers)
        }
    };
    require!(op, is_fit, "has the type {}, whose scales do not fit its shape", brief(ty));
    Ok(())
}
