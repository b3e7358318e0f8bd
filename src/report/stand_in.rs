//! Cuts one unit out of a quantized module, and fits it to the place of its float twin.

use std::collections::HashMap;

use crate::engine::Plan;
use crate::error::Result;
use crate::import::Model;
use crate::ir::{Attribute, Builder, Extractor, Function, Operation, Scalar, Type, Value, inverse_permutation};
use crate::units::marks::{self, Step};
use crate::units::{ChannelMap, Constants, Tail};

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
    pub op: &'a Operation,
    /// For each operand that is not constant, the operations that prepare it, the first one first.
    pub steps: Vec<(usize, Vec<&'a Operation>)>,
    /// The value after the bias and the activation.
    pub exit: Value,
    /// From the float model's axes, for the input and for the output.
    layout: Option<[Vec<usize>; 2]>,
}

impl<'a> Twin<'a> {
    /// `result` is the operation's own, or the one that carries its name as a mark.
    pub fn trace(constants: &Constants<'a>, op: &'a Operation, result: Value, original: &Original) -> Self {
        let index = constants.index;
        let rank = original.output_type.rank().unwrap_or(0);
        let is_permutation = |axes: &[usize]| (0..rank).all(|axis| axes.contains(&axis));
        let layout = op.attribute(marks::LAYOUT).and_then(Attribute::as_axes).filter(|axes| axes.len() == 2 * rank);
        let layout = layout
            .map(|axes| [axes[..rank].to_vec(), axes[rank..].to_vec()])
            .filter(|both| both.iter().all(|axes| is_permutation(axes)));
        let moved = |&axis: &usize| layout.as_ref().map_or(axis, |[_, output]| inverse_permutation(output)[axis]);
        let axes: Vec<_> = original.tail.axes.iter().map(moved).collect();
        let has_tail = !axes.is_empty() && axes.iter().all(|&axis| Some(axis) < index.ty(result).rank());
        let exit = Tail::following(constants, result, has_tail.then_some(axes)).output;

        let steps_to = |mut value: Value| {
            let is_cast = |op: &Operation| op.is_quantize() || op.is_dequantize() || Step::of(op).is_some();
            let borders_cast = |op: &Operation| {
                op.stablehlo() == "convert"
                    && index.definition(op.operands[0]).into_iter().chain(index.only_reader(op.results[0])).any(is_cast)
            };
            let mut steps = Vec::new();
            while let Some(op) =
                index.definition(value).filter(|op| !op.operands.is_empty() && (is_cast(op) || borders_cast(op)))
            {
                steps.insert(0, op);
                value = op.operands[0];
            }
            steps
        };
        let varying = op.operands.iter().enumerate().filter(|(_, operand)| !is_fixed(constants, **operand));
        Self { op, steps: varying.map(|(side, &operand)| (side, steps_to(operand))).collect(), exit, layout }
    }

    fn map(&self, key: &str, ty: &Type) -> Option<ChannelMap> {
        ChannelMap::from_attribute(self.op.attribute(key)?).filter(|map| map.fits(ty))
    }

    /// Emits what makes the value of `exit` comparable with the float unit's output.
    pub fn emit_exit(&self, builder: &mut Builder, original: &Original) -> Option<Value> {
        let mut value = self.exit;
        if builder.values[value].quantized().is_some() {
            value = builder.op("stablehlo.uniform_dequantize", &[value], builder.ty(value).with_element(Scalar::F32));
        }
        if let Some([_, output]) = self.layout.as_ref().filter(|[_, output]| output.len() == builder.dims(value).len())
        {
            value = builder.transpose(value, &inverse_permutation(output));
        }
        value = fit(builder, value, &original.output_type)?;
        Some(
            self.map(marks::OUTPUT_MAP, &original.output_type)
                .map_or(value, |map| map.inverse().emit(builder, value, None)),
        )
    }
}

fn is_fixed(constants: &Constants, value: Value) -> bool {
    constants.is_constant(constants.index.source(value, |op| op.is_broadcast() || op.is_rearrangement()))
}

impl Original {
    pub fn new(constants: &Constants, op: &Operation, tail: Tail) -> Self {
        let inputs: Vec<_> = op.operands.iter().copied().filter(|&operand| !is_fixed(constants, operand)).collect();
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
    builder.values[value].scalar()?;
    Some(match ty.quantized() {
        Some(_) => {
            let wide = builder.convert(value, Scalar::F32);
            builder.op("stablehlo.uniform_quantize", &[wide], ty.clone())
        }
        None => builder.convert(value, ty.scalar()?),
    })
}

/// Takes the float unit's inputs and then the model's own, which dynamic shapes may need.
pub struct StandIn {
    function: Function,
    /// For each cast: the position of its operand, the value that goes in, and the one that comes out.
    casts: Vec<(usize, Value, Value)>,
}

impl StandIn {
    /// `None` if the twin does not fit, or lies inside a loop or a branch.
    pub fn new(extractor: &Extractor, twin: &Twin, original: &Original) -> Option<Self> {
        let quantized = extractor.function;
        let entry = |(side, steps): &(usize, Vec<&Operation>)| {
            steps.first().map_or(twin.op.operands[*side], |first| first.operands[0])
        };
        let entries: Vec<_> = twin.steps.iter().map(entry).collect();
        let given = [&entries, quantized.arguments()].concat();
        let mut function =
            extractor.extract(&given, &[twin.exit]).ok().filter(|_| entries.len() == original.inputs.len())?;
        let mut operations = std::mem::take(&mut function.body_mut().operations);
        operations.pop();
        operations.iter().find(|op| op.results == twin.op.results)?;

        let mut builder = Builder::new(&mut function.values);
        let types = original
            .input_types
            .iter()
            .chain(quantized.arguments().iter().map(|&argument| &quantized.values[argument]));
        let arguments: Vec<_> = types.map(|ty| builder.values.add(ty.clone())).collect();
        let mut replacements: HashMap<_, _> = given.iter().copied().zip(arguments.iter().copied()).collect();
        for (&entry, mut value) in entries.iter().zip(arguments.iter().copied()) {
            if let Some(map) = twin.map(marks::INPUT_MAP, &builder.ty(value)) {
                value = map.emit(&mut builder, value, None);
            }
            if let Some([input, _]) = &twin.layout {
                value = builder.transpose(value, input);
            }
            replacements.insert(entry, fit(&mut builder, value, &quantized.values[entry])?);
        }
        operations.into_iter().for_each(|op| builder.push(op));
        let output = twin.emit_exit(&mut builder, original)?;

        let cast_of = |(side, steps): &(usize, Vec<&Operation>)| {
            let first = steps.iter().find(|op| op.is_quantize() || Step::of(op) == Some(Step::Cast))?;
            let input = Some(first.operands[0]).filter(|&input| quantized.values[input].is_float())?;
            Some((*side, *replacements.get(&input).unwrap_or(&input), twin.op.operands[*side]))
        };
        let casts: Vec<_> = twin.steps.iter().filter_map(cast_of).collect();
        let returned: Vec<_> = [output].into_iter().chain(casts.iter().map(|(_, input, _)| *input)).collect();
        builder.emit(Operation::new("func.return", &returned, &[]));
        let body = crate::ir::Block::new(arguments, builder.finish());
        let mut function = Function::new(&quantized.name, body, function.values);
        function.replace_uses(&replacements);
        Some(Self { function, casts })
    }

    /// The positions of the operands whose values, ahead of their casts, follow the output.
    pub fn cast_sides(&self) -> Vec<usize> {
        self.casts.iter().map(|(side, ..)| *side).collect()
    }

    /// The same without the casts of activations, where the form keeps those apart.
    pub fn with_float_activations(&self) -> Option<Self> {
        let values = &self.function.values;
        let is_separable = self.casts.iter().all(|&(_, input, output)| values[input] == values[output]);
        let mut function = is_separable.then(|| self.function.clone())?;
        function.replace_uses(&self.casts.iter().map(|&(_, input, output)| (output, input)).collect());
        Some(Self { function, casts: Vec::new() })
    }

    pub fn plan(&self, model: &Model) -> Result<Plan> {
        Plan::new(&model.rest, &self.function, &[])
    }
}
