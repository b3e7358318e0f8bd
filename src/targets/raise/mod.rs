//! Raises a function in the qcast form to a graph of the operators that runtimes have, such as convolutions with their
//! bias, softmax and resizes. `model::patterns` says what exporters have taken apart.
//!
//! A writer for static shapes implements [`Kernels`], defines the arguments, calls [`Raiser::raise_body`], and stores the
//! graph. ONNX's writer keeps open axes and loops, so it shares the patterns and the functions here, but not the graph.

mod activations;
mod casts;
mod convolution;
mod dot;
mod elementwise;
mod gather;
pub mod graph;
pub mod grid;
pub mod kernels;
pub mod masked_rows;
mod movement;
pub mod operator;
mod pools;
mod reductions;
mod resize;
pub mod view;
mod weights;
pub mod windows;

use std::collections::HashMap;

use crate::error::{Error, Result};
use crate::ir::{Extractor, Function, Index, Operation, Scalar, Signedness, Tensor, Value, row_major_strides};
use crate::limits::check_size;
use crate::model::Constants;
use crate::model::patterns::{Kind, Pattern, Patterns};
use crate::model::units::{Affine, Bounds, Unit};
use crate::options::spec::{Scales, Settings};
pub use convolution::reversed;
use graph::{Graph, TensorId};
use grid::Grid;
use kernels::{Finish, Kernels, Unsupported};
use operator::Operator;
use view::View;

pub struct Raiser<'a> {
    pub graph: Graph,
    /// Floats are worth avoiding, even where that takes a newer runtime.
    pub avoids_floats: bool,
    kernels: &'a dyn Kernels,
    index: &'a Index<'a>,
    constants: &'a Constants<'a>,
    extractor: Extractor<'a>,
    views: HashMap<Value, View>,
    /// The results of operations that an earlier operator has done too.
    fused: Vec<bool>,
}

impl<'a> Raiser<'a> {
    pub fn new(constants: &'a Constants<'a>, kernels: &'a dyn Kernels) -> Self {
        let function = constants.index.function;
        Self {
            graph: Graph::default(),
            avoids_floats: false,
            kernels,
            index: constants.index,
            constants,
            extractor: Extractor::new(function),
            views: HashMap::new(),
            fused: vec![false; function.values.len()],
        }
    }

    /// The arguments must have their views.
    pub fn raise_body(&mut self) -> Result<()> {
        let patterns = Patterns::find(self.constants);
        for op in &self.index.function.body().operations {
            let Some(&result) = op.results.first() else { continue };
            if self.fused[result.index()] || patterns.is_inside(result) || self.constants.is_constant(result) {
                continue;
            }
            match patterns.ending_in(result) {
                Some(pattern) => self.raise_pattern(pattern),
                None => self.raise_operation(op),
            }
            .map_err(|error| op.locate(error))?;
        }
        Ok(())
    }

    fn raise_pattern(&mut self, pattern: &Pattern) -> Result<()> {
        match &pattern.kind {
            Kind::Activation(activation) => self.activation(pattern, *activation),
            Kind::Softmax { axis } => self.softmax(pattern, *axis),
            Kind::Mean { axes } => self.mean(pattern, axes),
            Kind::Nearest { axes } => self.nearest(pattern, *axes),
            Kind::Bilinear(interpolation) => self.bilinear(pattern, interpolation),
            Kind::Identity => self.alias(pattern.output, pattern.input),
        }
    }

    fn raise_operation(&mut self, op: &'a Operation) -> Result<()> {
        if op.is_quantize() || op.is_dequantize() {
            return self.cast(op);
        }
        if op.operands.iter().any(|&operand| self.index.ty(operand).quantized().is_some()) {
            return Err(self.kernels.refuse(Unsupported::FusedOperation(op)));
        }
        if let Some(affine) = Affine::starting_at(self.constants, op) {
            return self.affine(op, &affine);
        }
        match op.stablehlo() {
            "convolution" => self.convolution(op),
            "dot" | "dot_general" => self.dot(op),
            "gather" => self.gather(op),
            "reduce" => self.reduce(op),
            "reduce_window" => self.reduce_window(op),
            "optimization_barrier" => {
                op.results.iter().zip(&op.operands).try_for_each(|(&to, &from)| self.alias(to, from))
            }
            _ if movement::is_movement(op) => self.movement(op),
            _ => self.elementwise(op),
        }
    }

    /// A quantized tensor serves for its dequantized value too.
    fn cast(&mut self, op: &Operation) -> Result<()> {
        let (mut view, result) = (self.view(op.operands[0])?, op.results[0]);
        if let Some(ty) = self.index.ty(result).quantized() {
            let grid = Grid::of(ty).ok_or_else(|| self.kernels.refuse(Unsupported::Activations(ty)))?;
            view = view.of(self.graph.on_grid(view.tensor, grid));
        }
        self.define(result, view);
        Ok(())
    }

    fn compute(
        &mut self,
        operator: impl Into<Operator>,
        inputs: &[TensorId],
        extra: &[TensorId],
        shape: &[usize],
        finish: Finish,
    ) -> TensorId {
        self.kernels.compute(&mut self.graph, operator.into(), inputs, extra, shape, finish)
    }

    fn no_operator(&self, op: &Operation, form: &str) -> Error {
        self.kernels.refuse(Unsupported::Operation(op, form))
    }

    pub fn define(&mut self, value: Value, view: View) {
        self.views.insert(value, view);
    }

    fn alias(&mut self, value: Value, source: Value) -> Result<()> {
        let view = self.view(source)?;
        self.define(value, view);
        Ok(())
    }

    /// Defines `output` by the `view` of `start`, whose operator has done all that lies between the two.
    fn define_fused(&mut self, start: Value, output: Value, view: &View) -> Result<()> {
        let mut value = start;
        while let Some(op) = self.index.only_reader(value).filter(|_| value != output) {
            value = op.results[0];
            self.fused[value.index()] = true;
        }
        let view = self.graph.reshaped_view(view, &self.shape(output)?);
        self.define(output, view);
        Ok(())
    }

    pub fn view(&mut self, value: Value) -> Result<View> {
        if let Some(view) = self.views.get(&value) {
            return Ok(view.clone());
        }
        let view = self.view_of_constant(value)?;
        self.define(value, view.clone());
        Ok(view)
    }

    /// Holds no axis along which the constant repeats.
    fn view_of_constant(&mut self, value: Value) -> Result<View> {
        let (shape, scalar) = (self.shape(value)?, self.scalar(value)?);
        if let Some(number) = self.index.splat(value) {
            return Ok(View::new(self.graph.number(scalar, number), &shape, &[]));
        }
        let (source, places) = self.constants.before_broadcasts(value).unwrap_or((value, Vec::new()));
        let data = without_repeats(self.constants.get(source)?);
        let data =
            if data.scalar() == scalar { data } else { Tensor::from_numbers(scalar, data.shape(), data.numbers()) };
        let stored_shape = data.shape().to_vec();
        Ok(View::plain(self.graph.constant(data), &stored_shape).broadcast(&places, &shape))
    }

    pub fn shape(&self, value: Value) -> Result<Vec<usize>> {
        let ty = self.index.ty(value);
        let shape = ty.shape().ok_or_else(|| self.kernels.refuse(Unsupported::DynamicShape(ty)))?;
        check_size(&shape, 0)?;
        if shape.contains(&0) {
            return Err(self.kernels.refuse(Unsupported::EmptyTensor(ty)));
        }
        Ok(shape)
    }

    /// The element type that stands for that of `value`. Every float is `f32`.
    pub fn scalar(&self, value: Value) -> Result<Scalar> {
        let ty = self.index.ty(value);
        let scalar = match ty.scalar() {
            Some(Scalar::Float(_)) => Some(Scalar::F32),
            Some(Scalar::Int(Signedness::Signed, bits)) => Some(Scalar::int(bits)),
            other => other,
        };
        scalar
            .filter(|&scalar| self.kernels.has_tensors_of(scalar))
            .ok_or_else(|| self.kernels.refuse(Unsupported::Elements(ty)))
    }

    pub fn grid_after(&self, value: Value) -> Option<Grid> {
        grid_after(self.index, value)
    }

    /// The clamps and the cast that follow `value`, and the value after those clamps.
    fn finish_after(&self, value: Value) -> (Finish, Value) {
        let (bounds, output) = Bounds::following(self.constants, value);
        (Finish { bounds, grid: self.grid_after(output) }, output)
    }
}

/// `data` with size 1 along each axis on which all its slices are equal.
pub fn without_repeats(mut data: Tensor) -> Tensor {
    for axis in 0..data.shape().len() {
        let (mut shape, mut strides) = (data.shape().to_vec(), row_major_strides(data.shape()));
        strides[axis] = 0;
        if data.strided(&shape, &strides, 0) == data {
            shape[axis] = 1;
            data = data.strided(&shape, &strides, 0);
        }
    }
    data
}

/// The grid that `value` is cast to, if nothing reads it before that.
pub fn grid_after(index: &Index, value: Value) -> Option<Grid> {
    let reader = index.only_reader(value)?;
    let &result = reader.results.first()?;
    if reader.stablehlo() == "convert" && index.ty(result).is_float() {
        return grid_after(index, result);
    }
    Grid::of(index.ty(result).quantized().filter(|_| reader.is_quantize())?)
}

/// The exporter's names if each result has one of its own, and else `out0`, `out1` and so on.
pub fn result_names(function: &Function) -> Vec<String> {
    let count = function.result_types.len();
    let names: Vec<_> = (0..count).filter_map(|position| function.result_name(position).map(str::to_owned)).collect();
    let are_distinct = names.iter().collect::<std::collections::HashSet<_>>().len() == count;
    if are_distinct { names } else { (0..count).map(|position| format!("out{position}")).collect() }
}

/// A runtime's product of two activations takes a zero point on either side, which saves the right operand a second rounding.
pub fn allow_zero_points(settings: &mut Settings, units: &[Unit]) {
    for unit in units.iter().filter(|unit| unit.activations().count() == 2) {
        if let Some(inputs) =
            settings.units[unit.id].activations.as_mut().filter(|cast| cast.bits == 8 && cast.scales == Scales::Static)
        {
            inputs.symmetric.get_or_insert(false);
        }
    }
}
