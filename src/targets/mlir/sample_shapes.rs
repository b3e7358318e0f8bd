//! The shapes of the longest sample, which a module with open sizes keeps for a compiler that needs fixed ones.

use crate::data::{Dataset, made_up_tensor};
use crate::error::{Result, error};
use crate::flag::OPEN_SIZES;
use crate::ir::{Attribute, Function, Tensor, Type};
use crate::model::Model;
use crate::model::units::marks;
use crate::targets::{Product, Target};
use crate::wording;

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

/// With the sizes of --open-sizes: one for each open axis, one for all lengths, or none. `None` if a rank is unknown.
pub fn given_shapes(function: &Function, given: &[usize]) -> Result<Option<Shapes>> {
    let ranked: Option<Shapes> = function.argument_types().map(|ty| Some(ty.dims()?.to_vec())).collect();
    let Some(mut shapes) = ranked else { return Ok(None) };
    let has_lengths = function.argument_types().any(has_open_length);
    let open_axes = shapes.iter().flatten().filter(|size| size.is_none()).count();
    let mut listed = given.iter().copied();
    for (axis, size) in
        shapes.iter_mut().flat_map(|shape| shape.iter_mut().enumerate()).filter(|(_, size)| size.is_none())
    {
        *size = match given {
            _ if given.len() == open_axes => listed.next(),
            &[only] => (axis > 0 || !has_lengths).then_some(only),
            [] => None,
            _ => {
                let axes = wording::count(open_axes, "open size");
                return Err(error!("{OPEN_SIZES} gives {}, but @{} has {axes}", given.len(), function.name)
                    .help("give one for each, in the order of the arguments, or one for all lengths"));
            }
        };
    }
    Ok(Some(shapes))
}

/// A batch that is still open gets this many `rows`.
pub fn made_up_inputs(function: &Function, shapes: &Shapes, rows: usize) -> Vec<Tensor> {
    let input = |(ty, shape): (&Type, &Vec<Option<usize>>)| {
        made_up_tensor(ty, &shape.iter().map(|size| size.unwrap_or(rows)).collect::<Vec<_>>())
    };
    function.argument_types().zip(shapes).map(input).collect()
}
