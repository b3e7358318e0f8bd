//! Cuts one unit out of a quantized module, and fits it to the place of its float twin.

use std::collections::HashMap;

use crate::error::Result;
use crate::execute::Routine;
use crate::ir::{Block, Builder, Extractor, Function, Operation, Scalar, Type, Value, inverse_permutation};
use crate::model::units::marks::Step;
use crate::model::units::{ChannelMap, Tail, Unit};
use crate::model::{Constants, Model};
use crate::rewrite::recipe::SavedUnit;

/// A unit of the float model.
pub struct Original {
    /// The operands that change from sample to sample.
    pub inputs: Vec<Value>,
    pub input_types: Vec<Type>,
    pub output: Value,
    pub output_type: Type,
    pub tail: Tail,
}

/// The same unit in the quantized model.
pub struct Twin<'a> {
    pub saved: &'a SavedUnit<'a>,
    /// For each operand that is not constant, what prepares it.
    inputs: Vec<Preparation<'a>>,
    /// The value after the bias and the activation.
    pub exit: Value,
    /// From the float model's axes, for the input and for the output.
    layout: Option<&'a [Vec<usize>; 2]>,
}

/// The smoothing, the casts and the changes of layout in front of one operand.
struct Preparation<'a> {
    side: usize,
    /// What goes in.
    entry: Value,
    /// The first one first.
    steps: Vec<&'a Operation>,
}

impl<'a> Preparation<'a> {
    fn of(constants: &Constants<'a>, side: usize, operand: Value) -> Self {
        let index = constants.index;
        let is_step = |op: &Operation| op.is_quantize() || op.is_dequantize() || Step::of(op).is_some();
        let borders_step = |op: &Operation| {
            let mut neighbours = index.definition(op.operands[0]).into_iter().chain(index.only_reader(op.results[0]));
            op.stablehlo() == "convert" && neighbours.any(is_step)
        };
        let (mut entry, mut steps) = (operand, Vec::new());
        while let Some(op) =
            index.definition(entry).filter(|op| !op.operands.is_empty() && (is_step(op) || borders_step(op)))
        {
            steps.insert(0, op);
            entry = op.operands[0];
        }
        Self { side, entry, steps }
    }

    /// The value that is cast, if one is.
    fn cast_input(&self) -> Option<Value> {
        let first = self.steps.iter().find(|op| op.is_quantize() || Step::of(op) == Some(Step::Cast))?;
        Some(first.operands[0])
    }
}

impl<'a> Twin<'a> {
    pub fn new(constants: &Constants<'a>, saved: &'a SavedUnit<'a>, original: &Original) -> Self {
        let rank = original.output_type.rank();
        let layout =
            saved.layout.as_ref().filter(|[input, output]| Some(input.len()) == rank && Some(output.len()) == rank);
        let moved = |&axis: &usize| layout.map_or(axis, |[_, output]| inverse_permutation(output)[axis]);
        let axes: Vec<_> = original.tail.axes.iter().map(moved).collect();
        let has_tail =
            !axes.is_empty() && axes.iter().all(|&axis| Some(axis) < constants.index.ty(saved.result).rank());
        let tail = Tail::following(constants, saved.result, has_tail.then_some(axes));
        // Another tool may leave a ReLU to the range of the cast that follows.
        let lacks_activation =
            saved.label.is_none() && tail.output == tail.linear && original.tail.output != original.tail.linear;
        let cast = constants.index.only_reader(tail.output).filter(|op| lacks_activation && op.is_quantize());
        let exit = cast.map_or(tail.output, |cast| cast.results[0]);

        let varying = saved.op.operands.iter().enumerate().filter(|(_, operand)| !constants.is_fixed(**operand));
        // A weight whose expansion waits for the input only seems to vary.
        let varying = varying.take(original.inputs.len());
        let inputs = varying.map(|(side, &operand)| Preparation::of(constants, side, operand)).collect();
        Self { saved, inputs, exit, layout }
    }

    /// Emits what makes a float unit's input fit the place of `entry`.
    fn emit_entry(&self, builder: &mut Builder, mut value: Value, entry: &Type) -> Option<Value> {
        if let Some(map) = fitting(&self.saved.input_map, &builder.ty(value)) {
            value = map.emit(builder, value, None);
        }
        if let Some([input, _]) = self.layout {
            value = builder.transpose(value, input);
        }
        fit(builder, value, entry)
    }

    /// Emits what makes the value of `exit` comparable with the float unit's output.
    pub fn emit_exit(&self, builder: &mut Builder, original: &Original) -> Option<Value> {
        let mut value = self.exit;
        if builder.values[value].quantized().is_some() {
            value = builder.op("stablehlo.uniform_dequantize", &[value], builder.ty(value).with_element(Scalar::F32));
        }
        if let Some([_, output]) = self.layout.filter(|[_, output]| output.len() == builder.dims(value).len()) {
            value = builder.transpose(value, &inverse_permutation(output));
        }
        value = fit(builder, value, &original.output_type)?;
        if let Some(map) = fitting(&self.saved.output_map, &original.output_type) {
            value = map.inverse().emit(builder, value, None);
        }
        Some(value)
    }
}

fn fitting<'m>(map: &'m Option<ChannelMap>, ty: &Type) -> Option<&'m ChannelMap> {
    map.as_ref().filter(|map| map.fits(ty))
}

impl Original {
    pub fn new(constants: &Constants, unit: &Unit) -> Self {
        let op = constants.index.definition(unit.result).expect("a unit is an operation of its function");
        let tail = Tail::of(constants, unit);
        let inputs: Vec<_> = op.operands.iter().copied().filter(|&operand| !constants.is_fixed(operand)).collect();
        let ty = |value: &Value| constants.index.ty(*value).clone();
        Self {
            input_types: inputs.iter().map(ty).collect(),
            inputs,
            output: tail.output,
            output_type: ty(&tail.output),
            tail,
        }
    }
}

/// `value` in the shape and element type of `ty`, if it has the same elements.
fn fit(builder: &mut Builder, mut value: Value, ty: &Type) -> Option<Value> {
    if builder.values[value].dims() != ty.dims() {
        let shape = ty.shape().filter(|_| builder.values[value].element_count() == ty.element_count())?;
        value = builder.reshape(value, &shape);
    }
    let is_float = builder.values[value].scalar()?.is_float();
    if ty.quantized().is_some() {
        let wide = builder.convert(value, Scalar::F32);
        return Some(builder.op("stablehlo.uniform_quantize", &[wide], ty.clone()));
    }
    // Codes without their scales compare with nothing.
    let scalar = ty.scalar().filter(|scalar| scalar.is_float() == is_float)?;
    Some(builder.convert(value, scalar))
}

/// Takes the float unit's inputs and then the model's own, which dynamic shapes may need.
pub struct StandIn {
    pub function: Function,
    casts: Vec<InputCast>,
}

struct InputCast {
    side: usize,
    input: Value,
    output: Value,
}

impl StandIn {
    /// `None` if the twin does not fit. `extractor` must see the twin at the top level of its function.
    pub fn new(extractor: &Extractor, model_arguments: &[Value], twin: &Twin, original: &Original) -> Option<Self> {
        let (quantized, op) = (extractor.function, twin.saved.op);
        let entries: Vec<_> = twin.inputs.iter().map(|input| input.entry).collect();
        if entries.len() != original.inputs.len() {
            return None;
        }
        let given = [&entries, model_arguments].concat();
        let mut function = extractor.extract(&given, &[twin.exit]).ok()?;
        let mut operations = std::mem::take(&mut function.body_mut().operations);
        operations.pop();
        operations.iter().find(|kept| kept.results == op.results)?;

        let mut builder = Builder::new(&mut function.values);
        let model_types = model_arguments.iter().map(|&argument| &quantized.values[argument]);
        let arguments: Vec<_> =
            original.input_types.iter().chain(model_types).map(|ty| builder.values.add(ty.clone())).collect();
        let mut replacements: HashMap<_, _> = given.iter().copied().zip(arguments.iter().copied()).collect();
        for (&entry, &argument) in entries.iter().zip(&arguments) {
            replacements.insert(entry, twin.emit_entry(&mut builder, argument, &quantized.values[entry])?);
        }
        for op in operations {
            builder.push(op);
        }
        let mut returned = vec![twin.emit_exit(&mut builder, original)?];

        let mut casts = Vec::new();
        for preparation in &twin.inputs {
            let Some(input) = preparation.cast_input().filter(|&input| quantized.values[input].is_float()) else {
                continue;
            };
            let input = replacements.get(&input).copied().unwrap_or(input);
            casts.push(InputCast { side: preparation.side, input, output: op.operands[preparation.side] });
            returned.push(input);
        }
        builder.emit(Operation::new("func.return", &returned, &[]));
        let body = Block::new(arguments, builder.finish());
        let mut function = Function::new(&quantized.name, body, function.values);
        function.replace_uses(&replacements);
        Some(Self { function, casts })
    }

    /// The positions of the operands whose values, ahead of their casts, follow the output.
    pub fn cast_sides(&self) -> impl Iterator<Item = usize> {
        self.casts.iter().map(|cast| cast.side)
    }

    /// The same without the casts of activations, where the form keeps those apart.
    pub fn with_float_activations(&self) -> Option<Self> {
        let values = &self.function.values;
        if self.casts.iter().any(|cast| values[cast.input] != values[cast.output]) {
            return None;
        }
        let mut function = self.function.clone();
        function.replace_uses(&self.casts.iter().map(|cast| (cast.output, cast.input)).collect());
        Some(Self { function, casts: Vec::new() })
    }

    /// `model` is the one that it was cut from.
    pub fn routine(&self, model: &Model) -> Result<Routine> {
        Routine::new(model, self.function.clone())
    }
}
