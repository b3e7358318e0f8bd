//! The backend's methods. Of refinement's linear algebra, only what is large goes to a device.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use ndarray::{Array2, ArrayView2, ArrayViewMut2};

use super::stage::DeviceStage;
use super::{Accelerator, DeviceBackend};
use crate::engine::Precision;
use crate::error::Result;
use crate::execute::backend::{Backend, Executable};
use crate::execute::cpu::Cpu;
use crate::execute::host::Handle;
use crate::ir::{Function, Module, Value};

// These are guesses. The first is a few milliseconds of a processor's time, and the second keeps out the thin
// products, which take longer to copy than to compute.
const LEAST_MULTIPLY_ADDS: usize = 1 << 27;
const LEAST_SIDE: usize = 128;
const LEAST_CHOLESKY_SIDE: usize = 512;

impl Backend for DeviceBackend {
    fn compile(
        &self,
        callees: &Module,
        function: &Function,
        observed: &[Value],
        precision: Precision,
    ) -> Result<Arc<dyn Executable>> {
        DeviceStage::compile(&self.0, callees, function, observed, precision)
    }

    fn add_product(&self, mut sum: ArrayViewMut2<f32>, a: ArrayView2<f32>, b: ArrayView2<f32>, precision: Precision) {
        match self.0.large_product(a, b, precision) {
            Some(product) => sum += &product,
            None => Cpu.add_product(sum, a, b, precision),
        }
    }

    fn product(&self, a: ArrayView2<f32>, b: ArrayView2<f32>, precision: Precision) -> Array2<f32> {
        self.0.large_product(a, b, precision).unwrap_or_else(|| Cpu.product(a, b, precision))
    }

    fn add_to_hessian(&self, mut hessian: ArrayViewMut2<f32>, rows: ArrayView2<f32>) {
        match self.0.large_product(rows.t(), rows, Precision::Reduced) {
            Some(product) => hessian += &product,
            None => Cpu.add_to_hessian(hessian, rows),
        }
    }

    fn cholesky(&self, matrix: Array2<f32>) -> Option<Array2<f32>> {
        let factor = |device| {
            let array = self.0.upload_matrix(device, matrix.view())?;
            self.0.download_matrix(&self.0.devices.cholesky(&array)?, matrix.dim())
        };
        match self.0.attempt(matrix.nrows() >= LEAST_CHOLESKY_SIDE, factor) {
            Some(upper) => upper.diag().iter().all(|pivot| *pivot > 0.0 && pivot.is_finite()).then_some(upper),
            None => Cpu.cholesky(matrix),
        }
    }
}

impl Accelerator {
    /// `None` leaves it to the engine, as when the device has no room for it.
    fn attempt(&self, is_large: bool, work: impl FnOnce(usize) -> Result<Array2<f32>>) -> Option<Array2<f32>> {
        let outcome = is_large.then(|| work(self.next_device()))?;
        match &outcome {
            Ok(_) => self.has_run.store(true, Ordering::Relaxed),
            Err(error) => self.refuse(error.message().lines().next().unwrap_or_default().to_owned()),
        }
        outcome.ok()
    }

    fn large_product(&self, a: ArrayView2<f32>, b: ArrayView2<f32>, precision: Precision) -> Option<Array2<f32>> {
        let sides = [a.nrows(), a.ncols(), b.ncols()];
        let is_large =
            sides.iter().all(|&side| side >= LEAST_SIDE) && sides.iter().product::<usize>() >= LEAST_MULTIPLY_ADDS;
        self.attempt(is_large, |device| {
            // Each matrix travels in the order in which it lies in memory.
            let transposed = [a.strides(), b.strides()].map(|strides| strides[0].abs() < strides[1].abs());
            let left = if transposed[0] { a.t() } else { a.view() };
            let right = if transposed[1] { b.t() } else { b.view() };
            let is_same = (left.as_ptr(), left.dim(), left.strides()) == (right.as_ptr(), right.dim(), right.strides());
            let first = self.upload_matrix(device, left)?;
            let second = if is_same { first.clone() } else { self.upload_matrix(device, right)? };
            let product = self.devices.product([&first, &second], transposed, precision == Precision::Full)?;
            self.download_matrix(&product, (a.nrows(), b.ncols()))
        })
    }

    fn upload_matrix(&self, device: usize, matrix: ArrayView2<f32>) -> Result<Handle> {
        let rows = matrix.as_standard_layout();
        let values = rows.as_slice().expect("the layout is the standard one");
        self.devices.upload(device, "f32", matrix.shape(), bytemuck::cast_slice(values))
    }

    fn download_matrix(&self, array: &Handle, shape: (usize, usize)) -> Result<Array2<f32>> {
        let mut values = vec![0.0; shape.0 * shape.1];
        self.devices.download(array, bytemuck::cast_slice_mut(&mut values))?;
        Ok(Array2::from_shape_vec(shape, values).expect("the values fill the shape"))
    }
}
