//! Turns a function into plain StableHLO that holds no weight.
//!
//! Weights and scales become arguments, and names are dropped. So the layers of a transformer have one text, which
//! is compiled once. A quantized weight is expanded by the engine, which knows every format.

use std::collections::{HashMap, HashSet};

use crate::emitter::{ADD, DIVIDE, MULTIPLY, SUBTRACT};
use crate::engine::{Evaluator, Precision};
use crate::error::{Result, bail, error};
use crate::ir::{
    self, Attribute, Block, Builder, FloatKind, Function, Granularity, Index, Location, Module, Operation,
    QuantizedType, Scalar, Signedness, Tensor, Type, Value, Values,
};
use crate::limits::check_size;
use crate::syntax;

/// A shorter list of integers may be a shape, which XLA must know when it compiles.
const LEAST_INTEGER_WEIGHT: usize = 64;

pub struct Lowered {
    /// Its `main` takes the function's arguments, the `weights` and the `tables`. It gives the function's results, and
    /// then the observed values.
    pub text: String,
    /// The function with its calls inlined.
    pub source: Function,
    /// Constants of `source`.
    pub weights: Vec<Value>,
    /// The scales and zero points of the casts.
    pub tables: Vec<Tensor>,
    pub result_scalars: Vec<Scalar>,
}

/// An error says why XLA cannot run `function`, in words that can follow "since".
pub fn lower(callees: &Module, function: &Function, observed: &[Value], precision: Precision) -> Result<Lowered> {
    let mut source = showing(function, observed)?;
    if source.operations().iter().any(|op| op.callee().is_some()) {
        source = ir::inline_calls(callees, &source, &|_| true)?;
    }
    source.remove_dead_code();
    ir::verify(&source)?;

    let mut main = source.clone();
    let weights = take_weights_as_arguments(&mut main);
    let tables = expand_casts(&mut main)?;
    for op in main.operations() {
        check_operation(op, &main.values)?;
    }
    main.argument_types().try_for_each(|ty| scalar_that_travels(ty).map(drop))?;
    let result_scalars = main.result_types.iter().map(scalar_that_travels).collect::<Result<_>>()?;
    Ok(Lowered { text: anonymous_text(main, precision)?, source, weights, tables, result_scalars })
}

/// `function` with the `observed` values as further results.
fn showing(function: &Function, observed: &[Value]) -> Result<Function> {
    let mut body = function.body().clone();
    let outermost: HashSet<_> = body.operations.iter().flat_map(|op| &op.results).chain(&body.arguments).collect();
    if !observed.iter().all(|value| outermost.contains(value)) {
        bail!("XLA cannot show the values inside a loop or a branch");
    }
    let (Some(terminator), 1) = (body.operations.last_mut(), function.region.blocks.len()) else {
        bail!("XLA runs only structured control flow");
    };
    terminator.operands.extend(observed);
    Ok(Function::new("main", body, function.values.clone()))
}

/// Returns the values that the new arguments stand for.
fn take_weights_as_arguments(function: &mut Function) -> Vec<Value> {
    let weights = weights_of(function);
    let (mut taken, mut arguments) = (Vec::new(), HashMap::new());
    let mut values = function.values.clone();
    for op in function.operations() {
        if op.results.iter().any(|result| weights.contains(result)) {
            continue;
        }
        for &operand in op.operands.iter().filter(|operand| weights.contains(operand)) {
            arguments.entry(operand).or_insert_with(|| {
                taken.push(operand);
                values.add(function.values[operand].clone())
            });
        }
    }
    function.values = values;
    function.body_mut().arguments.extend(taken.iter().map(|weight| arguments[weight]));
    function.replace_uses(&arguments);
    function.remove_dead_code();
    taken
}

/// The stored constants, and what is computed from them ahead of any sample. A broadcast is cheaper on the device.
fn weights_of(function: &Function) -> HashSet<Value> {
    let index = Index::new(function);
    let (evaluator, mut weights) = (Evaluator::new(&index), HashSet::new());
    let elements = |value: Value| index.ty(value).element_count().unwrap_or(usize::MAX);
    for op in function.operations() {
        let &[result] = &op.results[..] else { continue };
        let is_stored = op.constant().is_some_and(|data| {
            !data.is_splat() && (data.data().scalar().is_float() || data.len() >= LEAST_INTEGER_WEIGHT)
        });
        let keeps_size = |operand: &Value| weights.contains(operand) && elements(*operand) >= elements(result);
        let is_weight = is_stored || op.is_dequantize() || op.operands.iter().any(keeps_size);
        if is_weight && op.regions.is_empty() && evaluator.is_constant(result) {
            weights.insert(result);
        }
    }
    weights
}

/// Spells the casts of activations out as the engine computes them, with their codes as floats. Returns the tables
/// that the new arguments stand for. Any other reader of those codes is left with an operand of a quantized type.
fn expand_casts(function: &mut Function) -> Result<Vec<Tensor>> {
    let mut casts = Casts::default();
    function.rewrite(|builder, op| {
        if op.quant() == "stats" {
            builder.define(op.results[0], op.operands[0]);
        } else if !casts.expand(builder, &op) {
            builder.push(op);
        }
        Ok(())
    })?;
    function.body_mut().arguments.extend(casts.arguments);
    Ok(casts.tables)
}

#[derive(Default)]
struct Casts {
    /// For the result of each quantize operation.
    codes: HashMap<Value, Codes>,
    arguments: Vec<Value>,
    tables: Vec<Tensor>,
}

/// Floats of one shape.
#[derive(Clone, Copy)]
struct Codes {
    codes: Value,
    scales: Value,
    zero_points: Value,
}

impl Casts {
    /// False, and nothing is emitted, unless `op` is one half of a cast.
    fn expand(&mut self, builder: &mut Builder, op: &Operation) -> bool {
        let (&[operand], &[result]) = (&op.operands[..], &op.results[..]) else { return false };
        if op.is_quantize() && builder.values[operand].is_float() {
            let ty = builder.values[result].quantized().cloned();
            let codes = ty.and_then(|ty| self.quantize(builder, operand, &ty));
            self.codes.extend(codes.map(|codes| (result, codes)));
            return codes.is_some();
        }
        let Some(cast) = self.codes.get(&operand).filter(|_| op.is_dequantize()) else { return false };
        let steps = builder.binary(SUBTRACT, cast.codes, cast.zero_points);
        let real = builder.binary(MULTIPLY, steps, cast.scales);
        builder.emit(Operation::new("stablehlo.convert", &[real], &[result]));
        true
    }

    fn quantize(&mut self, builder: &mut Builder, real: Value, ty: &QuantizedType) -> Option<Codes> {
        let (axes, shape) = match ty.granularity {
            // `f32` would not hold the numbers.
            _ if ty.expressed == FloatKind::F64 || ty.storage.scalar.bits() > 16 => return None,
            Granularity::Tensor => (Vec::new(), Vec::new()),
            Granularity::Axis(axis) => (vec![axis], vec![ty.scales.len()]),
            Granularity::Blocks { .. } => return None,
        };
        let real = builder.convert(real, Scalar::F32);
        let mut spread = |numbers: Vec<f32>| {
            let table = Tensor::new(&shape, numbers);
            let argument = builder.values.add(table.ty());
            self.arguments.push(argument);
            self.tables.push(table);
            builder.broadcast_like(argument, &axes, real)
        };
        let scales = spread(ty.scales.iter().map(|&scale| scale as f32).collect());
        let zero_points = spread(ty.zero_points.iter().map(|&zero_point| zero_point as f32).collect());

        let steps = builder.binary(DIVIDE, real, scales);
        let shifted = builder.binary(ADD, steps, zero_points);
        let raised = builder.binary_with("stablehlo.maximum", shifted, ty.storage.min as f64);
        let clamped = builder.binary_with("stablehlo.minimum", raised, ty.storage.max as f64);
        let codes = if ty.storage.scalar.is_float() {
            let narrow = builder.convert(clamped, ty.storage.scalar);
            builder.convert(narrow, Scalar::F32)
        } else {
            builder.unary("stablehlo.round_nearest_even", clamped)
        };
        Some(Codes { codes, scales, zero_points })
    }
}

fn check_operation(op: &Operation, values: &Values) -> Result<()> {
    for ty in op.operands.iter().chain(&op.results).map(|&value| &values[value]) {
        if ty.quantized().is_some() {
            bail!("XLA has no quantized types");
        }
        // The engine words the error.
        check_size(&ty.shape().unwrap_or_default(), 0)?;
    }
    let target = op.attribute("call_target_name").and_then(Attribute::as_str);
    let is_known = match op.name.split_once('.') {
        Some(("stablehlo", "custom_call")) => target == Some("shape_assertion"),
        Some(("stablehlo", name)) => !matches!(name, "infeed" | "outfeed" | "send" | "recv"),
        Some(("chlo" | "func" | "shape" | "arith" | "tensor", _)) => true,
        _ => false,
    };
    if !is_known {
        bail!("XLA cannot run `{}`", target.unwrap_or(&op.name));
    }
    Ok(())
}

/// The element of `ty`, if NumPy lays it out as a [`Tensor`] does.
fn scalar_that_travels(ty: &Type) -> Result<Scalar> {
    let travels = |scalar: &Scalar| match *scalar {
        Scalar::Bool | Scalar::Complex(FloatKind::F32 | FloatKind::F64) => true,
        Scalar::Int(Signedness::Signless | Signedness::Unsigned, bits) => matches!(bits, 8 | 16 | 32 | 64),
        Scalar::Float(kind) => matches!(kind.name(), "f8E4M3FN" | "f8E5M2" | "f16" | "bf16" | "f32" | "f64"),
        _ => false,
    };
    let scalar = ty.rank().and(ty.scalar());
    scalar.filter(travels).ok_or_else(|| match ty.element().and_then(|element| element.stored()) {
        Some(scalar) => error!("JAX cannot be handed tensors of {scalar}"),
        None => error!("JAX can be handed nothing but tensors"),
    })
}

/// Without locations, marks and shardings.
fn anonymous_text(mut main: Function, precision: Precision) -> Result<String> {
    let case = Attribute::stablehlo_enum("precision", if precision == Precision::Full { "HIGHEST" } else { "DEFAULT" });
    let forget_arguments = |block: &mut Block| block.argument_locations.clear();
    forget_arguments(main.body_mut());
    main.body_mut().walk_mut(&mut |op| {
        op.location = Location::UNKNOWN;
        op.blocks_mut().for_each(forget_arguments);
        // An operation's own attributes have no dialect in their names.
        op.attributes = op
            .attributes
            .iter()
            .filter(|(key, _)| !key.contains('.'))
            .map(|(key, value)| (key, value.clone()))
            .collect();
        if matches!(op.stablehlo(), "dot" | "dot_general" | "convolution" | "dynamic_conv") {
            op.remove("algorithm");
            op.set("precision_config", Attribute::Array(vec![case.clone(); 2]));
        }
    });
    let mut text = Vec::new();
    let module = Module { functions: vec![main], ..Module::default() };
    syntax::print(&module, &mut text).map_err(|cause| error!("the module cannot be printed: {cause}"))?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}
