//! Reductions over whole axes and over windows, and sorting.

use quantize_onnx::proto::AttributeProto;

use super::elementwise::arithmetic_operator;
use super::graph::{int, ints, node};
use super::sizes::Size;
use super::view::View;
use super::writer::Writer;
use crate::error::Result;
use crate::ir::{Attribute, Operation, Scalar, WindowAxis, other_axes, pick};
use crate::model::patterns::{Combiner, combiner_of, direction_of_search};
use crate::model::units::Tail;
use crate::targets::raise::windows::{STILL, is_running};

impl Writer<'_> {
    pub(super) fn reduce(&mut self, op: &Operation) -> Result<()> {
        let (axes, view) = (op.required("dimensions", Attribute::as_axes)?, self.whole(op.operands[0])?);
        let search = direction_of_search(self.constants, op, &axes).map(|direction| direction.starts_with('G'));
        let combining =
            op.blocks().next().and_then(|body| if let [only, _] = &body.operations[..] { Some(only) } else { None });
        let operator = match (combining.map(Operation::stablehlo), search) {
            (Some("add"), _) => "ReduceSum",
            (Some("multiply"), _) => "ReduceProd",
            (Some("maximum" | "or"), _) | (_, Some(true)) => "ReduceMax",
            (Some("minimum" | "and"), _) | (_, Some(false)) => "ReduceMin",
            _ => return Err(self.no_operator(op, "with such a body")),
        };
        let (real, scalar) = (self.real(&view), self.scalar(op.results[0])?);
        let terms = self.graph.cast(real, if scalar.is_float() || scalar.bits() == 64 { scalar } else { Scalar::I32 });
        let places: Vec<_> = axes.iter().map(|&axis| view.place(axis)).collect();
        let (list, kept) = (self.graph.axes(&places), other_axes(view.rank(), &axes));
        let order: Vec<_> = view.order.iter().filter_map(|axis| kept.iter().position(|other| other == axis)).collect();

        let reduced =
            self.graph.op_with(operator, &[terms, list], [int("keepdims", 0), int("noop_with_empty_axes", 1)]);
        let mut reduced = self.graph.cast(reduced, scalar);
        if search.is_none() && combiner_of(self.constants, op).is_none() {
            // The initial value is not neutral.
            let operator = combining.and_then(arithmetic_operator).filter(|_| scalar != Scalar::Bool);
            let (operator, initial) =
                (operator.ok_or_else(|| self.no_operator(op, "of bits"))?, self.plain(op.operands[1])?);
            reduced = self.graph.op(operator, &[reduced, initial]);
        }
        self.define(op.results[0], View::new(reduced, order.clone()));
        if let Some(is_highest) = search {
            let find = node(if is_highest { "ArgMax" } else { "ArgMin" }, [int("axis", places[0]), int("keepdims", 0)]);
            let positions = self.graph.typed(find, &[terms], Scalar::I64);
            let positions = self.graph.cast(positions, self.scalar(op.results[1])?);
            self.define(op.results[1], View::new(positions, order));
        }
        Ok(())
    }

    pub(super) fn reduce_window(&mut self, op: &Operation) -> Result<()> {
        let (view, axes, result) = (self.whole(op.operands[0])?, WindowAxis::of(op)?, op.results[0]);
        let (combiner, moving) =
            (combiner_of(self.constants, op), Vec::from_iter((0..axes.len()).filter(|&axis| axes[axis] != STILL)));
        if let (Some(Combiner::Sum), &[axis]) = (combiner, &moving[..])
            && self.dims(op.operands[0])?[axis].is_some_and(|size| is_running(&axes[axis], size))
        {
            let (terms, place) = (self.real(&view), self.graph.number(Scalar::I64, view.place(axis) as f64));
            let sums = self.graph.op("CumSum", &[terms, place]);
            self.define(result, view.of(sums));
            return Ok(());
        }
        let is_spread = axes.iter().any(|axis| axis.input_dilation > 1);
        let is_pool = matches!(combiner, Some(Combiner::Sum | Combiner::Maximum)) && self.index.ty(result).is_float();
        if !is_pool || is_spread || !(1..=3).contains(&moving.len()) {
            return Err(self.no_operator(op, "other than a sum or a maximum of neighbouring floats"));
        }

        // A pool takes a batch, the channels, and then the axes along which its window moves.
        let still: Vec<_> = view.order.iter().copied().filter(|axis| !moving.contains(axis)).collect();
        let (order, windows) = ([&still[..], &moving].concat(), pick(&axes, &moving));
        let [from, to] = [pick(&self.sizes(op.operands[0])?, &order), pick(&self.sizes(result)?, &order)];
        let (batch, channels) = from[..still.len()].split_at(still.len().saturating_sub(1));
        let leading = [self.product(batch), self.product(channels)];
        let as_image = |sizes: &[Size]| [&leading[..], &sizes[still.len()..]].concat();
        let arranged = self.arranged(&view, &order);
        let image = self.reshaped(&arranged, &from, &as_image(&from));

        // ONNX Runtime takes no padding that is as large as the window.
        let is_inside = |end: i64, window: &WindowAxis| (0..window.size as i64).contains(&end);
        let split = |side: usize, is_own: bool| {
            windows.iter().map(
                move |window| if is_inside(window.padding[side], window) == is_own { window.padding[side] } else { 0 },
            )
        };
        let [low, high] =
            [0, 1].map(|side| [0, 0].into_iter().chain(split(side, false)).map(Size::Fixed).collect::<Vec<_>>());
        let (pixels, filler) = (self.real(&image), self.plain(op.operands[1])?);
        let pixels = self.pad(pixels, &low, &high, filler);
        let mut form = window_attributes(&windows, split(0, true).chain(split(1, true)));

        let (pooled, output) = if combiner == Some(Combiner::Maximum) {
            let pooled = self.graph.op_with("MaxPool", &[pixels], form);
            (self.on_grid(&image.of(pooled), image.grid), result)
        } else {
            form.push(int("count_include_pad", 1));
            let (mean, tail) = (
                self.graph.op_with("AveragePool", &[pixels], form),
                Tail::following(self.constants, result, Some(Vec::new())),
            );
            let taps = windows.iter().map(|window| window.size as f64).product::<f64>();
            match (tail.scale[0] * taps - 1.0).abs() < 1e-6 && !tail.has_bias() {
                true => (self.on_grid(&image.of(mean), self.bytes_after(tail.linear)), tail.linear),
                false => (image.of(self.graph.op_by("Mul", mean, taps)), result),
            }
        };
        let restored = self.reshaped(&pooled, &as_image(&to), &to);
        self.define_tail(result, output, &View { order, ..restored })
    }

    /// By the first operand. ONNX keeps equal keys in their order, too.
    pub(super) fn sort(&mut self, op: &Operation) -> Result<()> {
        let rank = self.dims(op.operands[0])?.len();
        let axis = op.optional("dimension", Attribute::as_integer)?.unwrap_or(-1).rem_euclid(rank as i64) as usize;
        let Some(is_falling) = self.direction_of_sorting(op) else {
            return Err(self.no_operator(op, "by anything but the size of one key"));
        };
        let (keys, length) = (self.plain(op.operands[0])?, self.size(op.operands[0], axis)?);
        let (form, length) = ([int("axis", axis), int("largest", i64::from(is_falling))], self.size_list(&[length]));
        let sorted = self.graph.emit(node("TopK", form), &[keys, length], &[self.graph.scalar(keys), Scalar::I64]);
        for (&operand, &result) in op.operands.iter().zip(&op.results) {
            let unsorted = self.plain(operand)?;
            let in_order = self.graph.op_with("GatherElements", &[unsorted, sorted[1]], [int("axis", axis)]);
            self.define(result, View::new(in_order, 0..rank));
        }
        Ok(())
    }

    /// Whether the larger keys come first. JAX compares them once it has made zeros and NaNs alike, by selecting.
    fn direction_of_sorting(&self, op: &Operation) -> Option<bool> {
        let body = op.blocks().next()?;
        let comparison = self.index.definition(*body.returned().first()?).filter(|op| op.stablehlo() == "compare")?;
        let key_behind = |mut value| {
            while let Some(choice) = self.index.definition(value).filter(|op| op.stablehlo() == "select") {
                value = choice.operands[1..].iter().copied().find(|&option| !self.constants.is_fixed(option))?;
            }
            body.arguments[..2].iter().position(|&key| key == value)
        };
        let sides = (key_behind(comparison.operands[0])?, key_behind(comparison.operands[1])?);
        match (comparison.attribute("comparison_direction")?.as_str()?, sides) {
            ("GT" | "GE", (0, 1)) | ("LT" | "LE", (1, 0)) => Some(true),
            ("LT" | "LE", (0, 1)) | ("GT" | "GE", (1, 0)) => Some(false),
            _ => None,
        }
    }

    pub(super) fn top_k(&mut self, op: &Operation) -> Result<()> {
        let (keys, count) = (self.plain(op.operands[0])?, op.required("k", Attribute::as_integer)?);
        let count = self.graph.integers(&[count]);
        let found = self.graph.emit(node("TopK", []), &[keys, count], &[self.graph.scalar(keys), Scalar::I64]);
        for (&result, tensor) in op.results.iter().zip(found) {
            let tensor = self.graph.cast(tensor, self.scalar(result)?);
            self.define(result, View::new(tensor, 0..self.dims(result)?.len()));
        }
        Ok(())
    }
}

/// Of a pool or a convolution. `pads` has the low ends, then the high ones.
pub(super) fn window_attributes(windows: &[WindowAxis], pads: impl IntoIterator<Item = i64>) -> Vec<AttributeProto> {
    let list = |name, field: fn(&WindowAxis) -> usize| ints(name, windows.iter().map(field));
    let mut attributes = vec![
        list("kernel_shape", |axis| axis.size),
        list("strides", |axis| axis.stride),
        AttributeProto::ints("pads", pads),
    ];
    attributes.extend(windows.iter().any(|axis| axis.dilation > 1).then(|| list("dilations", |axis| axis.dilation)));
    attributes
}
