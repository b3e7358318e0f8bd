//! What each operation computes, on views of any element type.

mod body;
mod check;
mod complex;
mod contraction;
mod convolution;
mod dynamic;
mod elementwise;
mod fft;
mod functions;
mod indexing;
mod linalg;
mod movement;
mod normalization;
mod product;
mod random;
mod reduction;
mod shape_rule;
mod sort;
mod special;

pub use body::Body;
pub use check::assertion;
pub use contraction::{Contraction, Held, sums_in_f32};
pub use elementwise::{Elementwise, Formula, run_chain, spread_to_one_shape};
pub use movement::{align_ranks, bitcast, constant};
pub use shape_rule::ShapeRule;

use super::view::View;
use body::Bound;
use quantize_base::error::Result;
use quantize_ir::{Operation, Scalar};

/// An operation that is ready to run.
pub type Kernel = Box<dyn Fn(Vec<View>) -> Result<Vec<View>> + Send + Sync>;

/// One run of an operation. Its operands have passed the operation's shape rule.
pub struct Call<'a> {
    pub op: &'a Operation,
    pub inputs: Vec<View>,
    /// Of the first result.
    pub shape: &'a [usize],
    pub results: &'a [Scalar],
    pub bodies: Vec<Bound<'a>>,
}

#[derive(Clone, Copy)]
enum Meaning {
    One(fn(Call) -> Result<View>),
    Many(fn(Call) -> Result<Vec<View>>),
    /// An operation with operands in the place of another's attributes or result type.
    Dynamic,
}

fn meaning(name: &str) -> Option<Meaning> {
    use Meaning::{Dynamic, Many, One};
    Some(match name.strip_prefix("stablehlo.").unwrap_or(name) {
        "transpose" => One(movement::transpose),
        "reshape" => One(|call| Ok(call.inputs[0].reshaped(call.shape))),
        "broadcast_in_dim" | "broadcast" => One(movement::broadcast),
        "slice" => One(movement::slice),
        "dynamic_slice" => One(movement::dynamic_slice),
        "dynamic_update_slice" => One(movement::dynamic_update_slice),
        "reverse" => One(movement::reverse),
        "concatenate" => One(movement::concatenate),
        "pad" => One(movement::pad),
        "iota" => One(movement::iota),
        "get_dimension_size" => One(movement::dimension_size),
        "bitcast_convert" => One(movement::bitcast_convert),
        "replica_id" | "partition_id" => One(|call| Ok(View::number(call.results[0], 0.0))),
        "gather" => One(indexing::gather),
        "scatter" => Many(indexing::scatter),
        "reduce" => Many(reduction::reduce),
        "reduce_window" => Many(reduction::reduce_window),
        "select_and_scatter" => Many(reduction::select_and_scatter),
        "map" => Many(|call| call.bodies[0].apply(call.inputs)),
        "sort" => Many(sort::sort),
        "chlo.top_k" => Many(sort::top_k),
        "convolution" => One(contraction::once),
        "cholesky" => One(linalg::cholesky),
        "triangular_solve" => One(linalg::triangular_solve),
        "fft" => One(fft::fft),
        "batch_norm_inference" => One(normalization::inference),
        "batch_norm_training" => Many(normalization::training),
        "batch_norm_grad" => Many(normalization::gradient),
        "rng_bit_generator" => Many(random::bits),
        "rng"
        | "chlo.constant_like"
        | "set_dimension_size"
        | "real_dynamic_slice"
        | "dynamic_reshape"
        | "dynamic_broadcast_in_dim"
        | "dynamic_iota"
        | "dynamic_pad"
        | "dynamic_gather"
        | "dynamic_conv" => Dynamic,
        _ => return None,
    })
}

pub fn is_known(op: &Operation) -> bool {
    op.name.contains('.') && !op.results.is_empty() && meaning(&op.name).is_some()
}

/// The kernel of a known operation. It takes the operands, then what the `bodies` capture.
pub fn kernel(rule: ShapeRule, results: &[Scalar], bodies: Vec<Body>) -> Result<Kernel> {
    let meaning = meaning(&rule.op.name).ok_or_else(|| rule.op.error("is not known"))?;
    let results = results.to_vec();
    Ok(Box::new(move |mut inputs| {
        let captured = inputs.split_off(inputs.len() - bodies.first().map_or(0, |body| body.captured));
        let bodies = bodies.iter().map(|body| Bound { body, captured: &captured }).collect();
        meaning.run(&rule, inputs, &results, bodies)
    }))
}

impl Meaning {
    fn run(self, rule: &ShapeRule, inputs: Vec<View>, results: &[Scalar], bodies: Vec<Bound>) -> Result<Vec<View>> {
        let op = &rule.op;
        match self {
            Self::Dynamic => dynamic::run(rule, inputs, results),
            Self::One(run) => Ok(vec![run(Call { op, shape: &rule.result_of(&inputs)?, inputs, results, bodies })?]),
            Self::Many(run) => run(Call { op, shape: &rule.result_of(&inputs)?, inputs, results, bodies }),
        }
    }
}
