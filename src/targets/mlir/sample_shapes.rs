//! The shapes of the longest sample, which a module with open sizes keeps for a compiler that needs fixed ones.

use crate::data::Dataset;
use crate::error::Result;
use crate::ir::{Attribute, Function, Tensor, Type};
use crate::model::Model;
use crate::model::units::marks;
use crate::targets::{Product, Target};

/// The size of each axis of each argument. `None` is a batch that nothing has fixed yet.
pub type Shapes = Vec<Vec<Option<usize>>>;

pub fn has_open_length(ty: &Type) -> bool {
    ty.dims().is_none_or(|dims| dims.iter().skip(1).any(Option::is_none))
}

/// Marks the arguments with the shapes of the longest sample, where `target` or a later `convert` may need them.
pub fn record(model: &mut Model, samples: &Dataset, target: &dyn Target) -> Result<()> {
    let entry = model.entry_function(0);
    if target.constraints().product == Product::Ranges
        || samples.calling().is_some()
        || entry.argument_types().all(|ty| ty.shape().is_some())
    {
        return Ok(());
    }
    let (mut longest, mut most) = (Vec::new(), 0);
    for number in 0..samples.len() {
        let inputs = samples.load(number)?.inputs;
        let length = inputs.iter().map(Tensor::len).sum();
        if length > most {
            (longest, most) = (inputs, length);
        }
    }
    let shapes: Shapes = longest.iter().map(|input| input.shape().iter().copied().map(Some).collect()).collect();
    let is_wanted = entry.argument_types().any(has_open_length)
        || has_several_rows(&entry, &shapes)
        || target.needs_sample_shapes(model);
    if !is_wanted {
        return Ok(());
    }
    for (position, input) in longest.iter().enumerate() {
        model.mark_argument(0, position, marks::SAMPLE_SHAPE, Attribute::axis_list(input.shape()));
    }
    Ok(())
}

/// Samples are taken apart into rows wherever that changes no result. So one of several rows shows that they mix.
pub fn has_several_rows(function: &Function, sample: &Shapes) -> bool {
    let has_open_batch = |ty: &Type| ty.dims().is_some_and(|dims| dims.first() == Some(&None));
    function.argument_types().zip(sample).any(|(ty, shape)| has_open_batch(ty) && shape[0] > Some(1))
}

pub fn sample_shapes(function: &Function) -> Option<Shapes> {
    let recorded = |(position, ty): (usize, &Type)| {
        let shape = function.argument_attributes.get(position)?.axes(marks::SAMPLE_SHAPE)?;
        (Some(shape.len()) == ty.rank()).then(|| shape.into_iter().map(Some).collect())
    };
    function.argument_types().enumerate().map(recorded).collect()
}
