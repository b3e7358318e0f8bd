//! What does the arithmetic: it runs parts of a model, and the linear algebra of refinement.

use std::sync::Arc;

use ndarray::{Array2, ArrayView2, ArrayViewMut2};

use super::cpu::Cpu;
use super::device::{Activation, DeviceBackend, all_to_host};
use super::machines::Machines;
use crate::budget::Budget;
use crate::engine::Precision;
use crate::error::Result;
use crate::ir::{Function, Module, Tensor, Value};
use crate::model::Model;

/// A result must have the same bits at any thread count. The engine's also has wherever a function is cut into stages.
pub trait Backend: Send + Sync {
    /// `function` may call the functions of `callees`. A run shows the `observed` values.
    fn compile(
        &self,
        callees: &Module,
        function: &Function,
        observed: &[Value],
        precision: Precision,
    ) -> Result<Arc<dyn Executable>>;

    /// Adds `a b` to `sum`.
    fn add_product(&self, sum: ArrayViewMut2<f32>, a: ArrayView2<f32>, b: ArrayView2<f32>, precision: Precision);

    fn product(&self, a: ArrayView2<f32>, b: ArrayView2<f32>, precision: Precision) -> Array2<f32>;

    /// Adds `rowsᵀ rows` to the upper triangle of `hessian`, at reduced precision. The lower one may be overwritten.
    fn add_to_hessian(&self, hessian: ArrayViewMut2<f32>, rows: ArrayView2<f32>);

    /// The upper triangular `U` with `UᵀU = matrix`, from that one's upper triangle.
    /// `None` unless the matrix is positive definite.
    fn cholesky(&self, matrix: Array2<f32>) -> Option<Array2<f32>>;
}

/// Many threads may run one at once.
pub trait Executable: Send + Sync {
    /// Shows `observer` each observed value, every time that it is computed. Unless it `needs_order`,
    /// the elements may come in any order, which saves a copy.
    fn run_observed(&self, inputs: &[Tensor], needs_order: bool, observer: Observer) -> Result<Vec<Tensor>>;

    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.run_observed(inputs, false, &mut |_, _| {})
    }

    /// As [`Self::run_observed`], for a sample that belongs to `device`. The results may stay there.
    fn run_on(
        &self,
        _device: usize,
        inputs: &[Activation],
        needs_order: bool,
        observer: Observer,
    ) -> Result<Vec<Activation>> {
        let results = self.run_observed(&all_to_host(inputs)?, needs_order, observer)?;
        Ok(results.into_iter().map(Activation::Host).collect())
    }
}

pub type Observer<'a> = &'a mut dyn FnMut(Value, &Tensor);

/// That of the job that this thread works for.
pub fn backend() -> Arc<dyn Backend> {
    match Machines::current().accelerator {
        Some(accelerator) => Arc::new(DeviceBackend(accelerator)),
        None => Arc::new(Cpu),
    }
}

/// Whether the budget has room for all of `model` to be compiled at once, which may expand every weight to `f32`.
pub(super) fn fits_budget(model: &Model) -> bool {
    let constants = model.function.operations().into_iter().filter_map(|op| op.constant());
    let elements: usize = constants.map(|constant| constant.data().len()).sum();
    elements * size_of::<f32>() <= Budget::current().whole_model_bytes()
}

/// One of many parts of a model that are run in no fixed order.
pub enum Routine {
    Compiled(Arc<dyn Executable>),
    /// It is compiled for each run, since the whole model would not fit in the budget.
    Deferred(Box<(Module, Function)>),
}

impl Routine {
    pub fn new(model: &Model, function: Function) -> Result<Self> {
        if fits_budget(model) {
            return backend().compile(&model.rest, &function, &[], Precision::Full).map(Self::Compiled);
        }
        Ok(Self::deferred(model, function))
    }

    /// For one that runs too seldom to keep a second copy of its weights.
    pub fn deferred(model: &Model, function: Function) -> Self {
        Self::Deferred(Box::new((model.rest.clone(), function)))
    }

    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.executable()?.run(inputs)
    }

    pub fn run_each(&self, calls: &[Vec<Tensor>]) -> Result<Vec<Vec<Tensor>>> {
        let executable = self.executable()?;
        calls.iter().map(|inputs| executable.run(inputs)).collect()
    }

    fn executable(&self) -> Result<Arc<dyn Executable>> {
        match self {
            Self::Compiled(executable) => Ok(executable.clone()),
            Self::Deferred(source) => backend().compile(&source.0, &source.1, &[], Precision::Full),
        }
    }
}
