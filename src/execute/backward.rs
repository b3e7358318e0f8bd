//! Reverse-mode differentiation of a function with static shapes, for the operations that transformers are made of.

use std::collections::{HashMap, HashSet};

use crate::emitter::{ADD, DIVIDE, MULTIPLY};
use crate::ir::{
    Attribute, Block, Builder, DotDimensions, Extractor, Function, GatherDimensions, Operation, Scalar, Value,
    inverse_permutation, other_axes, pick,
};

/// Takes the arguments of `function` and then a gradient for each of its `f32` results. Gives one for each `f32`
/// argument. `None` if an operation on the way has no rule here.
pub fn backward(function: &Function) -> Option<Function> {
    let is_real = |value: &Value| function.values[*value].scalar() == Some(Scalar::F32);
    let (_, operations) = function.body().operations.split_last()?;
    let mut varying: HashSet<_> = function.arguments().iter().copied().filter(is_real).collect();
    for op in operations {
        let mut varies = false;
        op.each_use(&mut |value| varies |= varying.contains(&value));
        varying.extend(op.results.iter().filter(|&&result| varies && function.values[result].is_float()));
    }
    if !varying.iter().all(|value| is_real(value) && function.values[*value].shape().is_some()) {
        return None;
    }

    let (mut values, mut arguments) = (function.values.clone(), function.arguments().to_vec());
    let mut tape = Tape { b: Builder::new(&mut values), gradients: HashMap::new() };
    for op in operations {
        tape.b.push(op.clone());
    }
    for result in function.body().returned().iter().copied().filter(is_real) {
        let gradient = tape.b.values.add(function.values[result].clone());
        arguments.push(gradient);
        tape.add(result, gradient);
    }
    for op in operations.iter().rev() {
        let Some(gradient) = op.results.iter().find_map(|result| tape.gradients.get(result).copied()) else { continue };
        let mut has_unseen_input = false;
        op.each_use(&mut |value| has_unseen_input |= varying.contains(&value) && !op.operands.contains(&value));
        if has_unseen_input {
            return None;
        }
        for (side, &operand) in op.operands.iter().enumerate().filter(|(_, operand)| varying.contains(operand)) {
            let part = tape.of_operand(op, side, gradient)?;
            tape.add(operand, part);
        }
    }
    let mut returned = Vec::new();
    for argument in function.arguments().iter().copied().filter(is_real) {
        returned.push(tape.gradients.get(&argument).copied().unwrap_or_else(|| tape.b.splat_like(0.0, argument)));
    }
    tape.b.emit(Operation::new("func.return", &returned, &[]));
    let body = Block::new(arguments.clone(), tape.b.finish());
    // Most of the forward operations are not needed again.
    Extractor::new(&Function::new(&function.name, body, values)).extract(&arguments, &returned).ok()
}

struct Tape<'a> {
    b: Builder<'a>,
    gradients: HashMap<Value, Value>,
}

impl Tape<'_> {
    fn add(&mut self, value: Value, part: Value) {
        let sum = self.gradients.get(&value).map_or(part, |&earlier| self.b.binary(ADD, earlier, part));
        self.gradients.insert(value, sum);
    }

    fn shape(&self, value: Value) -> Vec<usize> {
        self.b.values[value].shape().unwrap_or_default()
    }

    /// `g` is the gradient of the result.
    fn of_operand(&mut self, op: &Operation, side: usize, g: Value) -> Option<Value> {
        let (x, y) = (op.operands[side], op.results[0]);
        let axes = |name: &str| op.attribute(name)?.as_axes();
        Some(match op.stablehlo() {
            "add" | "convert" | "reduce_precision" => g,
            "subtract" if side == 0 => g,
            "subtract" | "negate" => self.b.unary("stablehlo.negate", g),
            "maximum" | "minimum" | "clamp" if self.shape(x) == self.shape(y) => self.where_equal(x, y, g),
            "select" => {
                let zeros = self.b.splat_like(0.0, g);
                if side == 1 {
                    self.b.select(op.operands[0], g, zeros)
                } else {
                    self.b.select(op.operands[0], zeros, g)
                }
            }
            // A sort chooses experts, and what little a router's scores pass on is left out.
            "sort" | "sign" | "floor" | "ceil" | "round_nearest_even" | "round_nearest_afz" => {
                self.b.splat_like(0.0, x)
            }
            "reshape" => self.b.reshape(g, &self.shape(x)),
            "transpose" => self.b.transpose(g, &inverse_permutation(&axes("permutation")?)),
            "broadcast_in_dim" => self.of_broadcast(x, g, &axes("broadcast_dimensions")?),
            "slice" => self.of_slice(x, g, &axes("start_indices")?, &axes("strides")?),
            "concatenate" => {
                let (axis, mut limit) = (op.attribute("dimension")?.as_integer()? as usize, self.shape(g));
                let mut start = vec![0; limit.len()];
                start[axis] = op.operands[..side].iter().map(|&part| self.shape(part)[axis]).sum();
                limit[axis] = start[axis] + self.shape(x)[axis];
                self.b.slice(g, &start, &limit, &vec![1; limit.len()])
            }
            "reduce" if op.results.len() == 1 && side == 0 => {
                let (shape, reduced) = (self.shape(x), axes("dimensions")?);
                let [g, y] = [g, y].map(|value| self.b.broadcast(value, &other_axes(shape.len(), &reduced), &shape));
                match op.blocks().next()?.operations[0].stablehlo() {
                    "add" => g,
                    "maximum" | "minimum" => self.where_equal(x, y, g),
                    _ => return None,
                }
            }
            "dot" | "dot_general" => self.of_dot(op, side, g)?,
            "gather" => self.of_gather(op, g)?,
            _ => {
                let slope = self.slope(op, side)?;
                let product = self.b.binary(MULTIPLY, g, slope);
                if op.stablehlo() == "multiply" {
                    return Some(product);
                }
                // Where an exponential overflows on the way to a sigmoid, the sigmoid is flat.
                let (size, bound) = (self.b.unary("stablehlo.abs", product), self.b.splat_like(f32::MAX.into(), g));
                let (is_finite, zeros) = (self.b.compare("LE", size, bound), self.b.splat_like(0.0, g));
                self.b.select(is_finite, product, zeros)
            }
        })
    }

    /// The derivative of an elementwise function.
    fn slope(&mut self, op: &Operation, side: usize) -> Option<Value> {
        let (b, x, y) = (&mut self.b, op.operands[side], op.results[0]);
        let over = |b: &mut Builder, number: f64, divisor: Value| {
            let dividend = b.splat_like(number, divisor);
            b.binary(DIVIDE, dividend, divisor)
        };
        // `1 - value`
        let rest = |b: &mut Builder, value: Value| {
            let negated = b.unary("stablehlo.negate", value);
            b.binary_with(ADD, negated, 1.0)
        };
        let (first, second) = match (op.stablehlo(), side) {
            ("multiply", _) => return Some(op.operands[1 - side]),
            ("exponential", _) => return Some(y),
            ("exponential_minus_one", _) => return Some(b.binary_with(ADD, y, 1.0)),
            ("divide", 0) => return Some(over(b, 1.0, op.operands[1])),
            ("log", _) => return Some(over(b, 1.0, x)),
            ("sqrt", _) => return Some(over(b, 0.5, y)),
            ("abs", _) => return Some(b.unary("stablehlo.sign", x)),
            ("sine", _) => return Some(b.unary("stablehlo.cosine", x)),
            ("log_plus_one", _) => {
                let sum = b.binary_with(ADD, x, 1.0);
                return Some(over(b, 1.0, sum));
            }
            ("divide", _) => (y, over(b, -1.0, x)),
            ("rsqrt", _) => (y, over(b, -0.5, x)),
            ("logistic", _) => (y, rest(b, y)),
            ("tanh", _) => (b.binary_with(ADD, y, 1.0), rest(b, y)),
            ("cosine", _) => (b.unary("stablehlo.sine", x), b.splat_like(-1.0, x)),
            ("power", 0) => {
                let lower = b.binary_with(ADD, op.operands[1], -1.0);
                (op.operands[1], b.binary("stablehlo.power", x, lower))
            }
            _ => return None,
        };
        Some(b.binary(MULTIPLY, first, second))
    }

    fn where_equal(&mut self, x: Value, y: Value, g: Value) -> Value {
        let (is_chosen, zeros) = (self.b.compare("EQ", x, y), self.b.splat_like(0.0, g));
        self.b.select(is_chosen, g, zeros)
    }

    fn of_broadcast(&mut self, x: Value, g: Value, targets: &[usize]) -> Value {
        let (before, after) = (self.shape(x), self.shape(g));
        let mut kept: Vec<_> = (0..before.len()).filter(|&axis| before[axis] == after[targets[axis]]).collect();
        let repeated = other_axes(after.len(), &pick(targets, &kept));
        let sum = if repeated.is_empty() { g } else { self.b.reduce(ADD, g, 0.0, &repeated) };
        kept.sort_by_key(|&axis| targets[axis]);
        let ordered = self.b.transpose(sum, &order_of(&kept));
        self.b.reshape(ordered, &before)
    }

    fn of_slice(&mut self, x: Value, g: Value, start: &[usize], strides: &[usize]) -> Value {
        let (whole, part) = (self.shape(x), self.shape(g));
        let after =
            |axis: usize| whole[axis] - start[axis] - (part[axis] * strides[axis]).saturating_sub(strides[axis] - 1);
        let lists =
            [start.to_vec(), (0..whole.len()).map(after).collect(), strides.iter().map(|stride| stride - 1).collect()];
        let lists = lists.map(|list| Attribute::i64_array(list.into_iter().map(|count| count as i64)));
        let (zero, ty) = (self.b.scalar(Scalar::F32, 0.0), self.b.ty(x));
        self.b.op_with(
            "stablehlo.pad",
            &[g, zero],
            ty,
            ["edge_padding_low", "edge_padding_high", "interior_padding"].into_iter().zip(lists),
        )
    }

    /// The product of `g` and the other operand, over that one's free axes.
    fn of_dot(&mut self, op: &Operation, side: usize, g: Value) -> Option<Value> {
        let (dot, other) = (DotDimensions::of(op, self.b.values).ok()?, 1 - side);
        let free = [0, 1].map(|side| dot.free(side, self.shape(op.operands[side]).len()));
        let (batch, others_first) = (dot.batching[0].len(), if side == 0 { free[0].len() } else { 0 });
        let dimensions = DotDimensions {
            batching: [(0..batch).collect(), dot.batching[other].clone()],
            contracting: [(batch + others_first..).take(free[other].len()).collect(), free[other].clone()],
        };
        // The summed axes come last, in the order that the other operand has them.
        let summed = pick(&dot.contracting[side], &order_of(&dot.contracting[other]));
        let axes = [&dot.batching[side][..], &free[side], &summed].concat();
        let ty = self.b.ty(g).with_dims(pick(&self.b.dims(op.operands[side]), &axes));
        let numbers = [("dot_dimension_numbers", dimensions.to_attribute())];
        let product = self.b.op_with("stablehlo.dot_general", &[g, op.operands[other]], ty, numbers);
        Some(self.b.transpose(product, &inverse_permutation(&axes)))
    }

    fn of_gather(&mut self, op: &Operation, g: Value) -> Option<Value> {
        let numbers = [("scatter_dimension_numbers", GatherDimensions::of(op).ok()?.to_scatter_attribute())];
        let (zeros, ty) = (self.b.splat_like(0.0, op.operands[0]), self.b.ty(op.operands[0]));
        let sum = self.b.combiner(ADD, ty.element()?.clone());
        let result = self.b.op_with("stablehlo.scatter", &[zeros, op.operands[1], g], ty, numbers);
        self.b.last_mut()?.regions.push(sum);
        Some(result)
    }
}

/// The positions of `axes`, from that of the least to that of the greatest.
fn order_of(axes: &[usize]) -> Vec<usize> {
    let mut order: Vec<_> = (0..axes.len()).collect();
    order.sort_by_key(|&position| axes[position]);
    order
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::execute::Routine;
    use crate::ir::Tensor;
    use crate::tests::fixtures::{network, noise};

    #[test]
    fn the_gradient_is_that_of_finite_differences() {
        let text = r#"!t = tensor<4x6xf32>
            func.func @main(%x: !t) -> tensor<3x4xf32> {
              %zero = stablehlo.constant dense<0.0> : tensor<f32>
              %low = stablehlo.constant dense<-9.0> : tensor<f32>
              %two = stablehlo.constant dense<2.0> : !t
              %peak = stablehlo.reduce(%x init: %low) applies stablehlo.maximum across dimensions = [1] : (!t, tensor<f32>) -> tensor<4xf32>
              %peaks = stablehlo.broadcast_in_dim %peak, dims = [0] : (tensor<4xf32>) -> !t
              %0 = stablehlo.subtract %x, %peaks : !t
              %1 = stablehlo.exponential %0 : !t
              %2 = stablehlo.power %x, %two : !t
              %3 = stablehlo.add %2, %two : !t
              %4 = stablehlo.rsqrt %3 : !t
              %5 = stablehlo.divide %1, %4 : !t
              %6 = stablehlo.tanh %x : !t
              %7 = stablehlo.logistic %5 : !t
              %8 = stablehlo.maximum %6, %7 : !t
              %9 = stablehlo.slice %8 [0:4, 1:6:2] : (!t) -> tensor<4x3xf32>
              %10 = stablehlo.slice %5 [0:4, 0:3] : (!t) -> tensor<4x3xf32>
              %11 = stablehlo.concatenate %9, %10, dim = 1 : (tensor<4x3xf32>, tensor<4x3xf32>) -> !t
              %12 = stablehlo.reshape %11 : (!t) -> tensor<2x3x4xf32>
              %13 = stablehlo.reshape %6 : (!t) -> tensor<4x2x3xf32>
              %14 = stablehlo.dot_general %12, %13, batching_dims = [2] x [0], contracting_dims = [0] x [1] : (tensor<2x3x4xf32>, tensor<4x2x3xf32>) -> tensor<4x3x3xf32>
              %15 = stablehlo.transpose %14, dims = [1, 2, 0] : (tensor<4x3x3xf32>) -> tensor<3x3x4xf32>
              %16 = stablehlo.reduce(%15 init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<3x3x4xf32>, tensor<f32>) -> tensor<3x4xf32>
              %rows = stablehlo.constant dense<[[2], [0], [2]]> : tensor<3x1xi32>
              %17 = "stablehlo.gather"(%16, %rows) {dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 4>} : (tensor<3x4xf32>, tensor<3x1xi32>) -> tensor<3x4xf32>
              return %17 : tensor<3x4xf32>
            }"#;
        let model = network(text).model;
        let tensor = |values: &ndarray::Array2<f32>| Tensor::new(values.shape(), values.iter().copied().collect());
        let (x, seed) = (noise(1, 4, 6), noise(2, 3, 4));
        let reverse = Routine::new(&model, backward(&model.function).unwrap()).unwrap();
        let gradient = reverse.run(&[tensor(&x), tensor(&seed)]).unwrap().remove(0);

        let forward = Routine::new(&model, model.function.clone()).unwrap();
        for (place, &found) in gradient.data::<f32>().iter().enumerate() {
            let [below, above] = [-1e-3, 1e-3].map(|step| {
                let mut moved = x.clone();
                moved[[place / 6, place % 6]] += step;
                let result = forward.run(&[tensor(&moved)]).unwrap().remove(0);
                result.data::<f32>().iter().zip(&seed).map(|(value, seed)| value * seed).sum::<f32>()
            });
            assert!((found - (above - below) / 2e-3).abs() < 0.01, "{found} at {place}");
        }
    }
}
