//! The region of a reduction, a scatter or a sort, applied to whole tensors of elements.

use super::Kernel;
use super::elementwise::Formula;
use crate::buffer::Buffer;
use crate::copy;
use crate::view::View;
use quantize_base::error::Result;
use quantize_ir::Scalar;

pub struct Body {
    /// Takes the arguments, then the captured values.
    pub run: Kernel,
    pub results: Vec<Scalar>,
    /// Whether `run` works on tensors of any shape, and not only on scalars.
    pub is_elementwise: bool,
    /// The function of two arguments that is all that it does, if there is one.
    pub combiner: Option<Formula>,
    pub captured: usize,
}

pub struct Bound<'a> {
    pub body: &'a Body,
    pub captured: &'a [View],
}

impl Bound<'_> {
    /// The results for each position of `arguments`, which have one shape.
    pub fn apply(&self, mut arguments: Vec<View>) -> Result<Vec<View>> {
        let (shape, count) = (arguments[0].shape.clone(), arguments[0].len());
        if self.body.is_elementwise {
            arguments.extend_from_slice(self.captured);
            let spread =
                |view: View| if view.shape == shape { view } else { view.permuted(&[]).broadcast(&[], &shape) };
            return Ok((self.body.run)(arguments)?.into_iter().map(spread).collect());
        }
        let lists: Vec<_> = arguments.iter().map(|view| view.reshaped(&[count])).collect();
        let mut results: Vec<_> = self.body.results.iter().map(|&scalar| Buffer::new(scalar, count)).collect();
        for index in 0..count {
            let elements = lists.iter().map(|list| list.at(0, index)).chain(self.captured.iter().cloned());
            for (result, element) in results.iter_mut().zip((self.body.run)(elements.collect())?) {
                copy::put(&element, result, &[index][..element.len().min(1)]);
            }
        }
        Ok(results.into_iter().map(|buffer| View::row_major(buffer, &shape)).collect())
    }

    /// Whether the body, a comparison, holds at each position of `arguments`.
    pub fn holds(&self, arguments: Vec<View>) -> Result<Vec<bool>> {
        Ok(self.apply(arguments)?[0].to_tensor().data::<u8>().iter().map(|&flag| flag != 0).collect())
    }

    /// Converts each of `views` to the type that the body computes its partner result in.
    pub fn promote(&self, views: &[View]) -> Result<Vec<View>> {
        views
            .iter()
            .zip(self.body.results.iter().cycle())
            .map(|(view, &scalar)| super::elementwise::convert(view, scalar))
            .collect()
    }
}
