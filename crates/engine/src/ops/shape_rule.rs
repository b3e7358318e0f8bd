//! Checks the shapes that reach an operation, so that its kernel can trust them.

use std::borrow::Cow;
use std::sync::Arc;

use crate::view::View;
use quantize_base::error::Result;
use quantize_base::limits::check_size;
use quantize_ir::{Dim, Element, Operation, Scalar, Type, result_dims};

pub struct ShapeRule {
    pub op: Arc<Operation>,
    /// The axes of the first result.
    pub declared: Option<Vec<Dim>>,
    /// Of an element of the result, unless that is a view of the operand.
    bytes: usize,
    /// The shapes of the operands and of the result, where the verifier has already checked them.
    pub verified: Option<(Vec<Vec<usize>>, Vec<usize>)>,
}

impl ShapeRule {
    pub fn new(op: Arc<Operation>, operands: &[&Type], result: Option<&Type>) -> Self {
        let shapes = operands.iter().map(|ty| ty.shape()).collect::<Option<_>>();
        let is_view = matches!(op.stablehlo(), "broadcast_in_dim" | "broadcast" | "transpose" | "slice" | "iota");
        let scalar = result.and_then(Type::element).and_then(Element::stored).filter(|_| !is_view);
        Self {
            declared: result.and_then(Type::dims).map(<[Dim]>::to_vec),
            bytes: scalar.map_or(0, Scalar::bytes),
            verified: shapes.zip(result.and_then(Type::shape)),
            op,
        }
    }

    /// The rule of another operation, which stands in for this one.
    pub fn with(&self, op: Operation, declared: Option<Vec<Dim>>) -> Self {
        Self { op: Arc::new(op), declared, bytes: self.bytes, verified: None }
    }

    /// The shape of the first result.
    pub fn result_of(&self, inputs: &[View]) -> Result<Cow<'_, [usize]>> {
        let shape = match &self.verified {
            Some((operands, result)) if inputs.iter().map(|view| &view.shape).eq(operands) => {
                Cow::Borrowed(&result[..])
            }
            _ => {
                let operands: Vec<_> =
                    inputs.iter().map(|view| view.shape.iter().copied().map(Some).collect()).collect();
                let dims = result_dims(&self.op, &operands, self.declared.as_deref())?;
                let shape = dims.and_then(|dims| dims.into_iter().collect::<Option<Vec<_>>>());
                shape.ok_or_else(|| self.op.error("needs a result of static shape"))?.into()
            }
        };
        check_size(&shape, self.bytes).map(|()| shape)
    }
}
