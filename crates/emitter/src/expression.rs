//! Elementwise formulas, written with Rust's operators and broadcast as NumPy does.

use quantize_ir::Value;

use super::{ADD, AND, DIVIDE, Emitter, MAXIMUM, MINIMUM, MULTIPLY, OR, SUBTRACT};

/// A number takes the type of the tensor that it meets, so each operation needs one tensor.
#[derive(Clone)]
pub enum Expression {
    Value(Value),
    Number(f64),
    Unary(&'static str, Box<Self>),
    Binary(&'static str, Box<[Self; 2]>),
    Compare(&'static str, Box<[Self; 2]>),
    Select(Box<[Self; 3]>),
}

/// Starts an expression: `e.compute(of(x) * 0.5 + y)`.
pub fn of(operand: impl Into<Expression>) -> Expression {
    operand.into()
}

impl From<Value> for Expression {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

impl From<f64> for Expression {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $name:ident),*) => {
        $(impl<T: Into<Expression>> std::ops::$operator<T> for Expression {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.with($name, other)
            }
        })*
    };
}
operators!(Add add ADD, Sub sub SUBTRACT, Mul mul MULTIPLY, Div div DIVIDE, BitAnd bitand AND, BitOr bitor OR);

impl Expression {
    /// The unary operation `name` of this.
    pub fn then(self, name: &'static str) -> Self {
        Self::Unary(name, self.into())
    }

    pub fn with(self, name: &'static str, other: impl Into<Self>) -> Self {
        Self::Binary(name, [self, other.into()].into())
    }

    pub fn max(self, other: impl Into<Self>) -> Self {
        self.with(MAXIMUM, other)
    }

    pub fn min(self, other: impl Into<Self>) -> Self {
        self.with(MINIMUM, other)
    }

    /// `direction` is `LT`, `EQ` and so on.
    pub fn is(self, direction: &'static str, other: impl Into<Self>) -> Self {
        Self::Compare(direction, [self, other.into()].into())
    }

    pub fn select(self, on_true: impl Into<Self>, on_false: impl Into<Self>) -> Self {
        Self::Select([self, on_true.into(), on_false.into()].into())
    }
}

impl Emitter<'_> {
    pub fn compute(&mut self, expression: Expression) -> Value {
        match expression {
            Expression::Value(value) => value,
            Expression::Number(number) => self.scalar(quantize_ir::Scalar::F32, number),
            Expression::Unary(name, operand) => {
                let operand = self.compute(*operand);
                self.unary(name, operand)
            }
            Expression::Binary(name, pair) => {
                let [lhs, rhs] = self.of_one_type(*pair);
                self.combine(name, lhs, rhs)
            }
            Expression::Compare(direction, pair) => {
                let pair = self.of_one_type(*pair);
                let [lhs, rhs] = self.aligned(pair);
                self.compare(direction, lhs, rhs)
            }
            Expression::Select(operands) => {
                let [condition, on_true, on_false] = *operands;
                let (condition, [on_true, on_false]) = (self.compute(condition), self.of_one_type([on_true, on_false]));
                let [condition, on_true, on_false] = self.aligned([condition, on_true, on_false]);
                self.select(condition, on_true, on_false)
            }
        }
    }

    fn of_one_type(&mut self, pair: [Expression; 2]) -> [Value; 2] {
        match pair {
            [tensor, Expression::Number(number)] => {
                let tensor = self.compute(tensor);
                [tensor, self.number_like(number, tensor)]
            }
            [Expression::Number(number), tensor] => {
                let tensor = self.compute(tensor);
                [self.number_like(number, tensor), tensor]
            }
            pair => pair.map(|operand| self.compute(operand)),
        }
    }
}
