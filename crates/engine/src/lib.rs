//! Runs functions: plans one once, then runs it on many samples.
//!
//! `plan` turns operations into steps, `ops` says what each operation means, and `kernels` holds
//! the tuned loops. A result has the same bits under any thread count, layout or fusion.

mod buffer;
mod copy;
mod evaluator;
mod kernels;
mod linear;
mod number;
mod ops;
mod parallel;
mod plan;
mod view;

pub use evaluator::Evaluator;
pub use kernels::simd::vectorized;
pub use kernels::tally::tally;
pub use linear::{add_gram, cholesky, matmul};
pub use parallel::{for_each_band, map_large_samples, map_samples};
pub use plan::{leaves, mark_cast_rows};

use kernels::pairs::Pair;
use kernels::simd::Level;
use plan::{Context, Program};
use quantize_base::error::{Result, bail};
use quantize_ir::{Function, Module, Tensor, Type, Value, inline_calls, verify};
use view::View;

/// How exact a product of `f32` matrices must be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Precision {
    Full,
    /// Its operands may be rounded to `bf16` where that saves time. The sums stay `f32`.
    Reduced,
}

impl Precision {
    /// Whether this processor rounds the operands of a product, if the right one has this `shape`.
    pub fn rounds_products_with(self, shape: [usize; 2]) -> bool {
        self.pair_for(shape).is_some()
    }

    /// What the operands are rounded to, if the right one has this `shape`.
    fn pair_for(self, shape: [usize; 2]) -> Option<Pair> {
        /// A small product takes no time to speak of, and so keeps the same bits on more processors.
        const LEAST_ELEMENTS: usize = 1 << 14;
        /// Each element must serve several products, to be worth rounding.
        const LEAST_SIDE: usize = 32;
        let is_large = shape[0] * shape[1] >= LEAST_ELEMENTS && shape[0].min(shape[1]) >= LEAST_SIDE;
        (self == Self::Reduced && is_large && Level::best().multiplies_half_pairs()).then_some(Pair::Halves)
    }
}

/// A function that is ready to run. Many threads may run one plan at once.
pub struct Plan {
    name: String,
    arguments: Vec<Type>,
    observed: Vec<Value>,
    program: Program,
}

impl Plan {
    /// Plans the part of `function` that its results, its assertions and the `observed` values
    /// need. `module` only supplies callees.
    pub fn new(module: &Module, function: &Function, observed: &[Value]) -> Result<Self> {
        Self::with_precision(module, function, observed, Precision::Full)
    }

    /// The same, with `precision` for the products with weights.
    pub fn with_precision(
        module: &Module,
        function: &Function,
        observed: &[Value],
        precision: Precision,
    ) -> Result<Self> {
        let mut function = plan::with_observations(function, observed);
        if function.operations().iter().any(|op| op.callee().is_some()) {
            function = inline_calls(module, &function, &|_| true)?;
        }
        function.remove_dead_code();
        verify(&function)?;
        let (body, 1) = (function.body(), function.region.blocks.len()) else {
            bail!("@{} has several blocks, but only structured control flow can run", function.name);
        };
        let work: Vec<_> = body.operations[..body.operations.len() - 1].iter().collect();
        let arguments = function.arguments().iter().flat_map(|&argument| leaves(&function.values[argument]));
        Ok(Self {
            arguments: arguments.cloned().collect(),
            observed: observed.to_vec(),
            program: plan::lower(&function.values, &body.arguments, &work, body.returned(), precision)?,
            name: function.name,
        })
    }

    /// Tuples come and go as their tensors, tokens are left out, and a quantized tensor is its
    /// stored integers.
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        // A thread of the pool hands out work without going to sleep for each operation.
        rayon::scope(|_| self.execute(inputs, &mut |_, _| {}))
    }

    /// Also shows `observer` each observed value, every time that it is computed.
    pub fn run_observed(&self, inputs: &[Tensor], observer: &mut dyn FnMut(Value, &Tensor)) -> Result<Vec<Tensor>> {
        self.execute(inputs, &mut |position, view| observer(self.observed[position], &view.compact().to_tensor()))
    }

    /// As [`Self::run_observed`], but the elements come in any order, which saves a copy.
    pub fn run_observed_unordered(
        &self,
        inputs: &[Tensor],
        observer: &mut dyn FnMut(Value, &Tensor),
    ) -> Result<Vec<Tensor>> {
        self.execute(inputs, &mut |position, view| {
            let compact = view.permuted(&view.memory_order()).compact();
            observer(self.observed[position], &compact.to_tensor().reshaped(&view.shape));
        })
    }

    fn execute(&self, inputs: &[Tensor], observer: &mut dyn FnMut(usize, &View)) -> Result<Vec<Tensor>> {
        if inputs.len() != self.arguments.len() {
            bail!("@{} takes {} inputs, but was given {}", self.name, self.arguments.len(), inputs.len());
        }
        let mut views = Vec::with_capacity(inputs.len());
        for (position, (input, ty)) in inputs.iter().zip(&self.arguments).enumerate() {
            match plan::stored(ty).ok().filter(|&scalar| scalar == input.scalar() && plan::admits(ty, input.shape())) {
                Some(_) => views.push(View::from(input.clone())),
                None => bail!("input {position} is {}, but @{} takes {ty}", input.ty(), self.name),
            }
        }
        self.program.run(views, &mut Context { observer, trips: None })?.iter().map(View::to_checked_tensor).collect()
    }
}

#[cfg(test)]
mod tests;
