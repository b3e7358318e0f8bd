//! The backend on the built-in engine.

use std::sync::Arc;

use ndarray::{Array2, ArrayView2, ArrayViewMut2};

use super::backend::{Backend, Executable, Observer};
use crate::engine::{self, Plan, Precision, matmul};
use crate::error::Result;
use crate::ir::{Function, Module, Tensor, Value};

pub struct Cpu;

impl Backend for Cpu {
    fn compile(
        &self,
        callees: &Module,
        function: &Function,
        observed: &[Value],
        precision: Precision,
    ) -> Result<Arc<dyn Executable>> {
        Ok(Arc::new(Plan::with_precision(callees, function, observed, precision)?))
    }

    fn add_product(&self, sum: ArrayViewMut2<f32>, a: ArrayView2<f32>, b: ArrayView2<f32>, precision: Precision) {
        matmul(a, b, sum, true, precision);
    }

    fn product(&self, a: ArrayView2<f32>, b: ArrayView2<f32>, precision: Precision) -> Array2<f32> {
        let mut product = Array2::zeros((a.nrows(), b.ncols()));
        matmul(a, b, product.view_mut(), false, precision);
        product
    }

    fn add_to_hessian(&self, hessian: ArrayViewMut2<f32>, rows: ArrayView2<f32>) {
        engine::add_gram(hessian, rows, Precision::Reduced);
    }

    fn cholesky(&self, matrix: Array2<f32>) -> Option<Array2<f32>> {
        engine::cholesky(matrix)
    }
}

impl Executable for Plan {
    fn run_observed(&self, inputs: &[Tensor], needs_order: bool, observer: Observer) -> Result<Vec<Tensor>> {
        if needs_order {
            Plan::run_observed(self, inputs, observer)
        } else {
            self.run_observed_unordered(inputs, observer)
        }
    }
}
