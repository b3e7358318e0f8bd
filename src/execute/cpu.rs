//! The backend on the built-in engine.

use std::sync::Arc;

use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, s};

use super::backend::{Backend, Executable, Observer};
use crate::engine::{Plan, Precision, matmul};
use crate::error::Result;
use crate::ir::{Function, Module, Tensor, Value};

pub struct Cpu;

impl Backend for Cpu {
    fn compile(
        &self,
        callees: &Module,
        function: &Function,
        observed: &[Value],
        _: Precision,
    ) -> Result<Arc<dyn Executable>> {
        Ok(Arc::new(Plan::new(callees, function, observed)?))
    }

    fn add_product(&self, sum: ArrayViewMut2<f32>, a: ArrayView2<f32>, b: ArrayView2<f32>, _: Precision) {
        matmul(a, b, sum, true);
    }

    fn product(&self, a: ArrayView2<f32>, b: ArrayView2<f32>, _: Precision) -> Array2<f32> {
        let mut product = Array2::zeros((a.nrows(), b.ncols()));
        matmul(a, b, product.view_mut(), false);
        product
    }

    fn add_to_hessian(&self, hessian: ArrayViewMut2<f32>, rows: ArrayView2<f32>) {
        add_gram(hessian, rows, 1.0);
    }

    fn cholesky(&self, mut matrix: Array2<f32>) -> Option<Array2<f32>> {
        const BAND: usize = 96;
        let size = matrix.nrows();
        for start in (0..size).step_by(BAND) {
            let end = size.min(start + BAND);
            let (mut band, rest) = matrix.slice_mut(s![start.., ..]).split_at(Axis(0), end - start);
            for row in start..end {
                let (above, mut below) = band.view_mut().split_at(Axis(0), row - start);
                let (mut left, mut current) = below.row_mut(0).split_at(Axis(0), row);
                left.fill(0.0);
                for earlier in above.outer_iter() {
                    current.scaled_add(-earlier[row], &earlier.slice(s![row..]));
                }
                let pivot = current[0];
                if pivot <= 0.0 || !pivot.is_finite() {
                    return None;
                }
                current /= pivot.sqrt();
            }
            add_gram(rest.slice_move(s![.., end..]), band.slice(s![.., end..]), -1.0);
        }
        Some(matrix)
    }
}

/// Adds `sign * xᵀx` to the upper triangle of `gram`, and leaves rubbish in the lower one.
fn add_gram(mut gram: ArrayViewMut2<f32>, x: ArrayView2<f32>, sign: f32) {
    const BAND: usize = 384;
    for start in (0..x.ncols()).step_by(BAND) {
        let band = start..x.ncols().min(start + BAND);
        let left = x.slice(s![.., band.clone()]).mapv(|value| sign * value);
        matmul(left.t(), x.slice(s![.., start..]), gram.slice_mut(s![band, start..]), true);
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
