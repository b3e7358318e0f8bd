//! Emits StableHLO operations.

use std::borrow::Cow;

use super::{
    Attribute, Block, Dim, Element, Elements, Location, Operation, Position, Region, Scalar, Tensor, Type, Value,
    Values,
};

/// Appends operations to a block under construction. Methods that would emit a no-op return
/// their operand instead.
pub struct Builder<'a> {
    pub values: &'a mut Values,
    operations: Vec<Operation>,
    location: Location,
    position: Option<Position>,
}

impl<'a> Builder<'a> {
    pub fn new(values: &'a mut Values) -> Self {
        Self { values, operations: Vec::new(), location: Location::UNKNOWN, position: None }
    }

    pub fn finish(self) -> Vec<Operation> {
        self.operations
    }

    /// Gives the operations that follow the origin of `op`.
    pub fn stand_in_for(&mut self, op: &Operation) {
        self.location = op.location.clone();
        self.position = op.position;
    }

    pub fn ty(&self, value: Value) -> Type {
        self.values[value].clone()
    }

    /// The axes of a ranked tensor; none for any other value.
    pub fn dims(&self, value: Value) -> Vec<Dim> {
        self.values[value].dims().unwrap_or_default().to_vec()
    }

    /// Appends `op` as it is.
    pub fn push(&mut self, op: Operation) {
        self.operations.push(op);
    }

    /// Appends `op` with the current origin, and returns it for more attributes or regions.
    pub fn emit(&mut self, op: Operation) -> &mut Operation {
        self.operations.push_mut(Operation { location: self.location.clone(), position: self.position, ..op })
    }

    /// Appends an operation with one result.
    pub fn op(&mut self, name: impl Into<Cow<'static, str>>, operands: &[Value], ty: Type) -> Value {
        self.op_with(name, operands, ty, [])
    }

    pub fn op_with<'n>(
        &mut self,
        name: impl Into<Cow<'static, str>>,
        operands: &[Value],
        ty: Type,
        attributes: impl IntoIterator<Item = (&'n str, Attribute)>,
    ) -> Value {
        let result = self.values.add(ty);
        self.emit(Operation::new(name, operands, &[result])).attributes = attributes.into_iter().collect();
        result
    }

    /// All that has been appended.
    pub fn emitted_mut(&mut self) -> &mut [Operation] {
        &mut self.operations
    }

    /// The operation that was appended last.
    pub fn last_mut(&mut self) -> Option<&mut Operation> {
        self.operations.last_mut()
    }

    /// Makes `computed`, which nothing uses yet, the definition of `result`, so that the users of
    /// a replaced operation need no change.
    pub fn define(&mut self, result: Value, computed: Value) {
        let is_newest = computed.index() + 1 == self.values.len();
        match self.operations.last_mut().filter(|op| is_newest && op.results == [computed]) {
            Some(op) => op.results[0] = result,
            None => _ = self.emit(Operation::new("stablehlo.convert", &[computed], &[result])),
        }
    }

    /// A region whose block takes `arguments` and returns what `build` does.
    pub fn region(&mut self, arguments: &[Type], build: impl FnOnce(&mut Builder, &[Value]) -> Vec<Value>) -> Region {
        let arguments: Vec<_> = arguments.iter().map(|ty| self.values.add(ty.clone())).collect();
        let mut inner = Builder {
            values: self.values,
            operations: Vec::new(),
            location: self.location.clone(),
            position: self.position,
        };
        let returned = build(&mut inner, &arguments);
        inner.emit(Operation::new("stablehlo.return", &returned, &[]));
        Block::new(arguments, inner.finish()).into()
    }

    /// The body of a reduction that applies the binary operation `name` to scalars.
    pub fn combiner(&mut self, name: &'static str, element: Element) -> Region {
        let scalar = Type::tensor(&[], element);
        self.region(&[scalar.clone(), scalar], |body, pair| vec![body.binary(name, pair[0], pair[1])])
    }

    pub fn constant(&mut self, data: impl Into<Elements>) -> Value {
        let data = data.into();
        self.op_with("stablehlo.constant", &[], data.ty(), [("value", Attribute::Elements(data))])
    }

    /// A constant of rank 0.
    pub fn scalar(&mut self, scalar: Scalar, number: f64) -> Value {
        self.constant(Tensor::from_numbers(scalar, &[], [number]))
    }

    /// `number` in the shape and element type of `like`.
    pub fn splat_like(&mut self, number: f64, like: Value) -> Value {
        let scalar = self.values[like].scalar().unwrap_or(Scalar::F32);
        let value = self.scalar(scalar, number);
        self.broadcast_like(value, &[], like)
    }

    pub fn unary(&mut self, name: &'static str, operand: Value) -> Value {
        self.op(name, &[operand], self.ty(operand))
    }

    pub fn binary(&mut self, name: &'static str, lhs: Value, rhs: Value) -> Value {
        self.op(name, &[lhs, rhs], self.ty(lhs))
    }

    /// `lhs` combined with one number.
    pub fn binary_with(&mut self, name: &'static str, lhs: Value, number: f64) -> Value {
        let rhs = self.splat_like(number, lhs);
        self.binary(name, lhs, rhs)
    }

    /// `lhs` combined with one number per index of its static `axes`.
    pub fn per_channel(
        &mut self,
        name: &'static str,
        lhs: Value,
        axes: &[usize],
        numbers: impl IntoIterator<Item = f64>,
    ) -> Value {
        let rhs = self.channel_constant(lhs, axes, numbers);
        self.binary(name, lhs, rhs)
    }

    /// One number per index of `axes`, in the shape and element type of `like`.
    pub fn channel_constant(&mut self, like: Value, axes: &[usize], numbers: impl IntoIterator<Item = f64>) -> Value {
        let dims = self.dims(like);
        let shape: Vec<_> = axes.iter().filter_map(|&axis| dims[axis]).collect();
        let scalar = self.values[like].scalar().unwrap_or(Scalar::F32);
        let constant = self.constant(Tensor::from_numbers(scalar, &shape, numbers));
        self.broadcast_like(constant, axes, like)
    }

    /// `direction` is `LT`, `EQ` and so on.
    pub fn compare(&mut self, direction: &str, lhs: Value, rhs: Value) -> Value {
        let direction = Attribute::stablehlo_enum("comparison_direction", direction);
        let ty = self.values[lhs].with_element(Scalar::Bool);
        self.op_with("stablehlo.compare", &[lhs, rhs], ty, [("comparison_direction", direction)])
    }

    pub fn select(&mut self, condition: Value, on_true: Value, on_false: Value) -> Value {
        self.op("stablehlo.select", &[condition, on_true, on_false], self.ty(on_true))
    }

    pub fn convert(&mut self, operand: Value, scalar: Scalar) -> Value {
        if self.values[operand].scalar() == Some(scalar) {
            return operand;
        }
        self.op("stablehlo.convert", &[operand], self.values[operand].with_element(scalar))
    }

    pub fn reshape(&mut self, operand: Value, shape: &[usize]) -> Value {
        let ty = self.values[operand].with_dims(shape.iter().copied().map(Some).collect());
        if ty == self.values[operand] { operand } else { self.op("stablehlo.reshape", &[operand], ty) }
    }

    pub fn transpose(&mut self, operand: Value, permutation: &[usize]) -> Value {
        if permutation.is_sorted() {
            return operand;
        }
        let dims = self.dims(operand);
        let ty = self.values[operand].with_dims(permutation.iter().map(|&axis| dims[axis]).collect());
        self.op_with("stablehlo.transpose", &[operand], ty, [("permutation", Attribute::axes(permutation))])
    }

    /// The elements from `start` up to `limit`, every `strides`.
    pub fn slice(&mut self, operand: Value, start: &[usize], limit: &[usize], strides: &[usize]) -> Value {
        let dims = (0..start.len()).map(|axis| Some((limit[axis] - start[axis]).div_ceil(strides[axis])));
        let ty = self.values[operand].with_dims(dims.collect());
        if ty == self.values[operand] {
            return operand;
        }
        let attributes = [("start_indices", start), ("limit_indices", limit), ("strides", strides)];
        self.op_with("stablehlo.slice", &[operand], ty, attributes.map(|(name, list)| (name, Attribute::axes(list))))
    }

    /// Joins `parts`, of which there must be at least one.
    pub fn concatenate(&mut self, parts: &[Value], axis: usize) -> Value {
        if let [only] = parts {
            return *only;
        }
        let mut dims = self.dims(parts[0]);
        dims[axis] = parts.iter().map(|&part| self.dims(part)[axis]).sum();
        let ty = self.values[parts[0]].with_dims(dims);
        self.op_with("stablehlo.concatenate", parts, ty, [("dimension", Attribute::i64(axis as i64))])
    }

    /// Folds `axes` of `operand` with the binary operation `name`, starting from `initial`.
    pub fn reduce(&mut self, name: &'static str, operand: Value, initial: f64, axes: &[usize]) -> Value {
        let scalar = self.values[operand].scalar().unwrap_or(Scalar::F32);
        let initial = self.scalar(scalar, initial);
        let kept = self.dims(operand).into_iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
        let result = self.values.add(Type::ranked(kept.map(|(_, dim)| dim).collect(), scalar));
        let body = self.combiner(name, scalar.into());
        let op = Operation::new("stablehlo.reduce", &[operand, initial], &[result]);
        self.emit(op.with("dimensions", Attribute::axes(axes))).regions.push(body);
        result
    }

    /// Spreads `operand` over a static `shape`; its axis `i` becomes axis `axes[i]`.
    pub fn broadcast(&mut self, operand: Value, axes: &[usize], shape: &[usize]) -> Value {
        let ty = self.values[operand].with_dims(shape.iter().copied().map(Some).collect());
        if ty == self.values[operand] && axes.is_sorted() {
            return operand;
        }
        self.op_with("stablehlo.broadcast_in_dim", &[operand], ty, [("broadcast_dimensions", Attribute::axes(axes))])
    }

    /// Spreads `operand` over the shape of `like`, which may be dynamic.
    pub fn broadcast_like(&mut self, operand: Value, axes: &[usize], like: Value) -> Value {
        if let Some(shape) = self.values[like].shape() {
            return self.broadcast(operand, axes, &shape);
        }
        let shape = self.shape_of(like);
        let ty = self.values[operand].with_dims(self.dims(like));
        let attributes = [("broadcast_dimensions", Attribute::axes(axes))];
        self.op_with("stablehlo.dynamic_broadcast_in_dim", &[operand, shape], ty, attributes)
    }

    /// The size of an axis, as a `tensor<1xi32>`.
    pub fn size_of(&mut self, value: Value, axis: usize) -> Value {
        if let Some(size) = self.dims(value)[axis] {
            return self.constant(Tensor::new(&[1], vec![size as i32]));
        }
        let attributes = [("dimension", Attribute::i64(axis as i64))];
        let size = self.op_with("stablehlo.get_dimension_size", &[value], Type::tensor(&[], Scalar::I32), attributes);
        self.reshape(size, &[1])
    }

    /// The sizes of all axes, as a `tensor<Nxi32>`.
    pub fn shape_of(&mut self, value: Value) -> Value {
        let sizes: Vec<_> = (0..self.dims(value).len()).map(|axis| self.size_of(value, axis)).collect();
        if sizes.is_empty() { self.constant(Tensor::zeros(Scalar::I32, &[0])) } else { self.concatenate(&sizes, 0) }
    }
}
