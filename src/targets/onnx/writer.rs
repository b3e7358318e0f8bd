//! Takes the operations of a function to ONNX's operators, one after the other.
//!
//! Each operation is written as it stands. Where several make up one operator, that gives the last one's result anew,
//! and the nodes that nothing reads any more are dropped at the end. So an operation without an operator is an error
//! only if its result is needed.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Options;
use super::graph::Graph;
use super::layers::Layers;
use super::sizes::Size;
use super::view::View;
use crate::error::{Error, Result, error};
use crate::ir::{Attribute, Block, Dim, Index, Operation, Scalar, Signedness, Tensor, Value};
use crate::limits::{check_cancelled, check_size};
use crate::model::Constants;
use crate::model::patterns::{Norm, Patterns};
use crate::model::units::{Affine, marks};
use crate::targets::raise::grid::Grid;
use crate::targets::raise::{grid_after, without_repeats};

/// A larger constant that is computed from smaller ones, such as a causal mask, is left to the runtime to compute.
const MOST_COMPUTED_AHEAD: usize = 4096;

pub struct Writer<'a> {
    pub graph: Graph,
    pub options: Options,
    pub constants: &'a Constants<'a>,
    pub index: &'a Index<'a>,
    pub patterns: &'a Patterns,
    pub layers: &'a Layers,
    pub open_sizes: HashMap<(Value, usize), Size>,
    /// For each quantized unit by its name, the kernel that ONNX Runtime will give it. `None` computes in float.
    pub kernels: BTreeMap<String, Option<&'static str>>,
    pub(super) views: HashMap<Value, Result<View>>,
    /// The results of later operations that an operator has given already.
    given: HashSet<Value>,
}

impl<'a> Writer<'a> {
    pub fn new(constants: &'a Constants<'a>, patterns: &'a Patterns, layers: &'a Layers, options: Options) -> Self {
        let (graph, open_sizes, kernels, views, given) = Default::default();
        Self { graph, options, constants, index: constants.index, patterns, layers, open_sizes, kernels, views, given }
    }

    /// The block's arguments must have their views.
    pub fn write_block(&mut self, block: &'a Block) -> Result<()> {
        for op in &block.operations {
            check_cancelled()?;
            if op.results.first().is_none_or(|&result| self.constants.is_constant(result)) {
                continue;
            }
            let sizes = self.infer_sizes(op);
            if !self.given.remove(&op.results[0])
                && let Err(error) = sizes.and_then(|()| self.write_operation(op))
            {
                let earlier = op.operands.iter().find_map(|operand| self.views.get(operand)?.as_ref().err());
                let error = earlier.cloned().unwrap_or(error);
                self.views.extend(op.results.iter().map(|&result| (result, Err(error.clone()))));
            }
            if let Some(pattern) = self.patterns.ending_in(op.results[0]) {
                // Failing that, the operations stand as they are.
                _ = self.pattern(pattern);
            } else if let Some(norm) = Norm::ending_in(self.constants, op) {
                _ = self.norm(&norm, op.results[0]);
            }
        }
        Ok(())
    }

    fn write_operation(&mut self, op: &'a Operation) -> Result<()> {
        if op.is_quantize() || op.is_dequantize() {
            return self.cast(op);
        }
        if op.operands.iter().any(|&operand| self.index.ty(operand).quantized().is_some()) {
            let error = op.error("computes on quantized types, which ONNX's operators do not");
            return Err(error.help("start from the float model, or from a module in the qcast form"));
        }
        if let Some(name) = marks::text(op, marks::NAME).filter(|_| op.attribute(marks::BITS).is_some()) {
            self.kernels.insert(name.to_owned(), None);
        }
        if let Some(affine) = Affine::starting_at(self.constants, op)
            && self.affine(op, &affine)?
        {
            return Ok(());
        }
        let view = match op.stablehlo() {
            "convolution" => return self.convolution(op),
            "dot" | "dot_general" => return self.dot(op),
            "reduce" => return self.reduce(op),
            "reduce_window" => return self.reduce_window(op),
            "sort" => return self.sort(op),
            _ if op.name == "chlo.top_k" => return self.top_k(op),
            "while" => return self.while_loop(op),
            "if" | "case" => return self.branches(op),
            "optimization_barrier" => {
                for (&result, &operand) in op.results.iter().zip(&op.operands) {
                    self.alias(result, operand)?;
                }
                return Ok(());
            }
            _ if is_annotation(op) => self.view(op.operands[0])?,
            "real" | "imag" | "abs"
                if let Some(fft) = self.index.definition(op.operands[0]).filter(|op| op.stablehlo() == "fft") =>
            {
                self.part_of_spectrum(op, fft)?
            }
            "gather" | "dynamic_gather" => self.gather(op)?,
            "scatter" => self.scatter(op)?,
            _ if super::elementwise::is_elementwise(op) => self.elementwise(op)?,
            _ => self.movement(op)?,
        };
        self.define(op.results[0], view);
        Ok(())
    }

    /// Codes serve for their dequantized value too.
    fn cast(&mut self, op: &Operation) -> Result<()> {
        let result = op.results[0];
        let view = if op.is_dequantize() && self.index.definition(op.operands[0]).is_some_and(Operation::is_constant) {
            self.dequantized_at_load(op)?
        } else if let Some(ty) = self.index.ty(result).quantized() {
            let grid = Grid::of(ty).ok_or_else(|| self.no_operator(op, &format!("to {}", self.index.ty(result))))?;
            let input = self.view(op.operands[0])?;
            self.on_grid(&input, Some(grid))
        } else {
            self.view(op.operands[0])?
        };
        self.define(result, view);
        Ok(())
    }

    /// Gives the node that was appended last the name of its unit, and records its integer kernel if it has one.
    pub(super) fn name_unit(&mut self, name: &str, kernel: Option<&'static str>) {
        self.graph.name_last(name);
        self.kernels.extend(kernel.map(|kernel| (name.to_owned(), Some(kernel))));
    }

    pub(super) fn no_operator(&self, op: &Operation, form: &str) -> Error {
        let error = op.error(format!("{form} has no operator in ONNX").trim_start());
        error.help("move it out of the model, or choose another target; docs/onnx.md lists what is written")
    }

    pub fn define(&mut self, value: Value, view: View) {
        self.views.insert(value, Ok(view));
    }

    /// Defines `value`, which is the result of `op` or of a later operation that `op`'s operator has done too.
    pub(super) fn define_ahead(&mut self, op: &Operation, value: Value, view: View) {
        let mut earlier = op.results[0];
        while let Some(reader) = self.index.only_reader(earlier).filter(|_| earlier != value) {
            earlier = reader.results[0];
            self.given.insert(earlier);
        }
        self.define(value, view);
    }

    pub(super) fn alias(&mut self, value: Value, source: Value) -> Result<()> {
        let view = self.view(source)?;
        self.define(value, view);
        Ok(())
    }

    pub fn view(&mut self, value: Value) -> Result<View> {
        if !self.views.contains_key(&value) {
            self.write_constant(value)?;
        }
        self.views.get(&value).cloned().unwrap_or_else(|| Err(error!("cannot write a {}", self.index.ty(value))))
    }

    fn write_constant(&mut self, value: Value) -> Result<()> {
        let Some(op) = self.index.definition(value).filter(|_| self.constants.is_constant(value)) else {
            return Ok(());
        };
        let (shape, count) = (self.shape(value)?, self.index.ty(value).element_count().unwrap_or(usize::MAX));
        let is_small = count <= MOST_COMPUTED_AHEAD.max(self.constants.origin(value).map_or(0, Tensor::len));
        let data = match op.constant() {
            Some(elements) if elements.is_splat() && count > 0 => {
                elements.data().clone().reshaped(&vec![1; shape.len()])
            }
            Some(elements) => elements.to_tensor(),
            None if (!self.constants.is_plain(value) || !is_small) && self.write_operation(op).is_ok() => {
                // An operator may have gone on to a later value.
                if self.views.contains_key(&value) {
                    return Ok(());
                }
                self.constants.get(value)?
            }
            None => check_size(&shape, 0).and_then(|_| self.constants.get(value))?,
        };
        let data = if (2..=MOST_COMPUTED_AHEAD).contains(&data.len()) { without_repeats(data) } else { data };
        let repeats = data.shape().iter().zip(&shape).map(|(stored, size)| stored != size).collect();
        let data = match self.scalar(value)? {
            scalar if scalar == data.scalar() => data,
            Scalar::F32 => data.widened(),
            scalar => Tensor::from_bits(scalar, data.shape(), data.integers().map(i64::cast_unsigned)),
        };
        let view = View { repeats, ..View::new(self.graph.constant(data), 0..shape.len()) };
        self.define(value, view);
        Ok(())
    }

    pub fn dims(&self, value: Value) -> Result<&'a [Dim]> {
        let ty = self.index.ty(value);
        ty.dims().ok_or_else(|| error!("an ONNX file holds tensors of known rank, and the model has a {ty}"))
    }

    /// Of a value that must have no open axis.
    pub(super) fn shape(&self, value: Value) -> Result<Vec<usize>> {
        let ty = self.index.ty(value);
        let refusal =
            || error!("cannot write this use of a {ty} in ONNX").help("export the model with that size fixed");
        ty.shape().ok_or_else(refusal)
    }

    /// The element type that stands for that of `value`. Every float is `f32`.
    pub fn scalar(&self, value: Value) -> Result<Scalar> {
        let ty = self.index.ty(value);
        match ty.scalar() {
            Some(Scalar::Float(_)) => Ok(Scalar::F32),
            Some(Scalar::Bool) => Ok(Scalar::Bool),
            Some(Scalar::Int(Signedness::Unsigned, bits @ 8..)) => Ok(Scalar::unsigned(bits)),
            Some(Scalar::Int(_, bits @ 8..)) => Ok(Scalar::int(bits)),
            _ => Err(error!("ONNX Runtime does not compute on a {ty}")),
        }
    }

    /// The grid of bytes that `value` is cast to at once, so that an integer kernel can give it.
    pub(super) fn bytes_after(&self, value: Value) -> Option<Grid> {
        grid_after(self.index, value).filter(|grid| grid.scalar == Scalar::I8 && !self.options.is_symmetric)
    }
}

/// It tells a compiler where a value should lie, and changes nothing.
fn is_annotation(op: &Operation) -> bool {
    op.name.starts_with("sdy.") && op.operands.len() == 1
        || op.attribute("call_target_name").and_then(Attribute::as_str) == Some("Sharding")
}
