//! Tells a program that can have a language model write text how much of it the main job wants.

use super::context::run_job;
use super::delivery::Destination;
use super::{Finished, Messages, ModelSource, plan};
use crate::data::{self, SampleKind};
use crate::error::Result;
use crate::limits::Limits;
use crate::options::Options;
use crate::options::spec::Effort;
use crate::targets::Product;

/// The text that would help a job, as its `extra_calib`, or as its `calib` if it has none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WantedText {
    /// 0 if the job fits nothing to text.
    pub tokens: usize,
    /// The bytes that the job may use, which hold for the writing too.
    pub memory: usize,
    /// The same for its threads.
    pub threads: usize,
}

/// Writing the text takes long, so this first refuses what [`quantize`](super::quantize()) would refuse at its start.
pub fn wanted_text(model: impl Into<ModelSource>, options: &Options) -> Result<Finished<WantedText>> {
    let model = model.into();
    let options = &options.for_model(&model);
    let checked = run_job(&[&model], options, |context| {
        let destination = Destination::claim(context)?;
        let target = &*destination.target;
        let given = model.with_module(|module| plan::read(destination.prepare(module, context)?, target, context))?;
        let own = given.samples.calibration.as_ref();
        let is_refined = match own {
            Some(own) => own.kind() == SampleKind::Text && given.stated.effort != Some(Effort::Quick),
            None => given.stated.effort > Some(Effort::Quick),
        };
        let writes_weights = !matches!(target.constraints().product, Product::Ranges | Product::Instrumented);
        let wanted = data::extra_tokens(&given.network.model.function, own.is_some());
        Ok(WantedText {
            tokens: if is_refined && writes_weights { wanted } else { 0 },
            memory: Limits::current().memory,
            threads: rayon::current_num_threads(),
        })
    })?;
    // The job itself will say all that there is to say.
    Ok(Finished { messages: Messages::default(), ..checked })
}
