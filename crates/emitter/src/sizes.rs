//! Integers that are known now, or that the module can work out when it runs.

use super::algebra::Formula;
use super::{ADD, DIVIDE, Emitter, LONGEST_LIST, MAXIMUM, MINIMUM, MULTIPLY, SUBTRACT};
use quantize_base::error::Result;
use quantize_ir::{Attribute, Dim, Operation, Scalar, Tensor, Value};

/// Nothing is emitted for a size until it is used, so it is valid wherever its tensor is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Size {
    Fixed(i64),
    /// That of an axis of a tensor.
    Axis(Value, usize),
    /// An element of an integer tensor, in row-major order.
    Element(Value, usize),
    /// Arithmetic on other sizes, where those are tracked.
    Formula(usize),
}

impl Size {
    pub const ZERO: Self = Self::Fixed(0);
    pub const ONE: Self = Self::Fixed(1);

    pub fn of(size: usize) -> Self {
        Self::Fixed(size as i64)
    }

    pub fn fixed(self) -> Option<i64> {
        if let Self::Fixed(size) = self { Some(size) } else { None }
    }

    pub fn dim(self) -> Dim {
        self.fixed()?.try_into().ok()
    }
}

/// The sizes, if all are known and none is negative.
pub fn fixed(sizes: &[Size]) -> Option<Vec<usize>> {
    sizes.iter().map(|size| size.dim()).collect()
}

impl Emitter<'_> {
    pub fn sizes(&self, value: Value) -> Vec<Size> {
        let open = |axis: usize| self.facts.sizes.get(&value).map_or(Size::Axis(value, axis), |sizes| sizes[axis]);
        let size = |(axis, dim): (usize, Dim)| dim.map_or_else(|| open(axis), Size::of);
        self.dims(value).into_iter().enumerate().map(size).collect()
    }

    /// The elements of a short integer tensor, if it is a constant or is made of sizes.
    pub fn known_contents(&self, value: Value) -> Option<Vec<Size>> {
        let is_list = |data: &Tensor| data.scalar().is_integer() && data.len() <= LONGEST_LIST;
        let constant = || Some(self.data_of(value).filter(is_list)?.integers().map(Size::Fixed).collect());
        self.facts.contents.get(&value).cloned().or_else(constant)
    }

    /// The elements of an operand of `op` that holds sizes or positions.
    pub fn contents(&self, op: &Operation, value: Value) -> Result<Vec<Size>> {
        let count = self.values[value]
            .element_count()
            .filter(|&count| count <= LONGEST_LIST && self.scalar_of(value).is_integer());
        let count = count
            .ok_or_else(|| op.error(format!("has {} where it needs a short list of integers", self.values[value])))?;
        Ok(self.known_contents(value).unwrap_or_else(|| (0..count).map(|index| Size::Element(value, index)).collect()))
    }

    /// As [`Self::contents`], where the list must have this `length`.
    pub fn list(&self, op: &Operation, value: Value, length: usize) -> Result<Vec<Size>> {
        let list = self.contents(op, value)?;
        if list.len() == length {
            Ok(list)
        } else {
            Err(op.error(format!("has a list of {} integers in place of {length}", list.len())))
        }
    }

    /// The elements of an operand that must be known before the model runs.
    pub fn integers(&self, op: &Operation, value: Value) -> Result<Vec<i64>> {
        let integers: Option<_> = self.contents(op, value)?.into_iter().map(Size::fixed).collect();
        integers.ok_or_else(|| op.error("takes axes or counts that depend on the inputs, which is not supported"))
    }

    pub fn integer(&self, op: &Operation, value: Value) -> Result<i64> {
        self.list(op, value, 1).and_then(|_| Ok(self.integers(op, value)?[0]))
    }

    /// Keeps track of sizes through a StableHLO operation that only moves them.
    pub fn follow_sizes(&mut self, op: &Operation) {
        let is_wide =
            |value| self.values[value].scalar().is_some_and(|scalar| scalar.is_integer() && scalar.bits() >= 32);
        let is_in_order = match op.stablehlo() {
            "reshape" | "convert" => true,
            "broadcast_in_dim" => op.operands.iter().all(|&operand| self.rank(operand) <= 1),
            "concatenate" => op.attribute("dimension").and_then(Attribute::as_integer) == Some(0),
            _ => false,
        };
        if is_in_order
            && op.operands.iter().chain(&op.results).all(|&value| is_wide(value))
            && let &[result] = &op.results[..]
            && let Ok(parts) = op.operands.iter().map(|&part| self.contents(op, part)).collect::<Result<Vec<_>>>()
        {
            self.note_contents(result, parts.concat());
        }
    }

    pub(super) fn carry_contents(&mut self, from: Value, to: Value) {
        if let Some(contents) = self.known_contents(from) {
            self.note_contents(to, contents);
        }
    }

    pub(super) fn note_contents(&mut self, value: Value, contents: Vec<Size>) {
        if contents.len() <= LONGEST_LIST && self.values[value].element_count() == Some(contents.len()) {
            self.facts.contents.insert(value, contents);
        }
    }

    /// A size as a `tensor<1xi32>`.
    fn computed(&mut self, size: Size) -> Value {
        match size {
            Size::Fixed(size) => {
                self.constant(Tensor::new(&[1], vec![size.clamp(i32::MIN.into(), i32::MAX.into()) as i32]))
            }
            Size::Axis(value, axis) => self.size_of(value, axis),
            Size::Element(value, index) => {
                let count = self.values[value].element_count().unwrap_or(1);
                let flat = self.reshape(value, &[count]);
                let element = self.slice(flat, &[index], &[index + 1], &[1]);
                self.convert(element, Scalar::I32)
            }
            Size::Formula(number) => match self.facts.algebra.as_ref().map(|algebra| algebra.formula(number).clone()) {
                Some(Formula::Call(name, operands)) => self.chained(name, operands),
                Some(Formula::Sum(terms)) => {
                    let term = |(factors, number): (Vec<Size>, i64)| {
                        let coefficient = Some(Size::Fixed(number)).filter(|_| number != 1 || factors.is_empty());
                        Size::Element(self.chained(MULTIPLY, factors.into_iter().chain(coefficient)), 0)
                    };
                    let terms: Vec<_> = terms.into_iter().map(term).collect();
                    self.chained(ADD, terms)
                }
                None => unreachable!("only the algebra makes formulas"),
            },
        }
    }

    /// Emits the operation `name` between each two of `sizes`, of which there is at least one.
    fn chained(&mut self, name: &'static str, sizes: impl IntoIterator<Item = Size>) -> Value {
        let values: Vec<_> = sizes.into_iter().map(|size| self.computed(size)).collect();
        values[1..].iter().fold(values[0], |result, &value| self.binary(name, result, value))
    }

    /// A tensor of rank 1 that holds `sizes`.
    pub fn vector(&mut self, sizes: &[Size], scalar: Scalar) -> Value {
        if let Some(known) =
            sizes.iter().map(|size| size.fixed()).collect::<Option<Vec<_>>>().filter(|_| scalar.is_integer())
        {
            return self.known_constant(Tensor::from_bits(
                scalar,
                &[known.len()],
                known.into_iter().map(i64::cast_unsigned),
            ));
        }
        let parts: Vec<_> = sizes.iter().map(|&size| self.computed(size)).collect();
        let joined = if parts.is_empty() {
            self.constant(Tensor::zeros(Scalar::I32, &[0]))
        } else {
            self.concatenate(&parts, 0)
        };
        self.note_contents(joined, sizes.to_vec());
        self.cast(joined, scalar)
    }

    /// A tensor of rank 0 that holds `size`.
    pub fn size_value(&mut self, size: Size, scalar: Scalar) -> Value {
        let vector = self.vector(&[size], scalar);
        self.reshape_to(vector, &[])
    }

    /// Integer arithmetic: one of the operations that this module's constants name.
    pub fn calculate(&mut self, name: &'static str, lhs: Size, rhs: Size) -> Size {
        let known = lhs.fixed().zip(rhs.fixed()).and_then(|(lhs, rhs)| match name {
            ADD => lhs.checked_add(rhs),
            SUBTRACT => lhs.checked_sub(rhs),
            MULTIPLY => lhs.checked_mul(rhs),
            DIVIDE => lhs.checked_div(rhs),
            MAXIMUM => Some(lhs.max(rhs)),
            MINIMUM => Some(lhs.min(rhs)),
            _ => lhs.checked_rem(rhs),
        });
        match (known, name, lhs, rhs) {
            (Some(known), ..) => Size::Fixed(known),
            (_, ADD | SUBTRACT, size, Size::ZERO) | (_, ADD, Size::ZERO, size) => size,
            (_, MULTIPLY | DIVIDE, size, Size::ONE) | (_, MULTIPLY, Size::ONE, size) => size,
            _ if let Some(size) = self.facts.algebra.as_mut().and_then(|algebra| algebra.calculate(name, lhs, rhs)) => {
                size
            }
            _ => Size::Element(self.chained(name, [lhs, rhs]), 0),
        }
    }

    pub fn product(&mut self, sizes: &[Size]) -> Size {
        sizes.iter().fold(Size::ONE, |product, &size| self.calculate(MULTIPLY, product, size))
    }

    /// `on_true` if `lhs` compares to `rhs` in this `direction`, else `on_false`.
    pub fn choose(&mut self, direction: &str, [lhs, rhs]: [Size; 2], on_true: Size, on_false: Size) -> Size {
        let [lhs, rhs, on_true, on_false] = [lhs, rhs, on_true, on_false].map(|size| self.computed(size));
        let holds = self.compare(direction, lhs, rhs);
        Size::Element(self.select(holds, on_true, on_false), 0)
    }
}
