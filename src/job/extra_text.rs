//! Tells a program that can have a language model write text how much of it the main job wants.

use super::context::run_job;
use super::delivery::Destination;
use super::{Finished, Messages, ModelSource, plan};
use crate::data::{self, SampleKind};
use crate::error::Result;
use crate::limits::Limits;
use crate::model::state::Wiring;
use crate::options::Options;
use crate::options::spec::Effort;
use crate::refine::Refinement;
use crate::targets::Product;

/// The text that would help a job, as its `extra_calib`, or as its `calib` if it has none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WantedText {
    /// 0 if no more text is likely to help.
    pub tokens: usize,
    /// The most that the job reads for calibration. 0 if it fits nothing to text.
    pub most_tokens: usize,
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
        let (effort, meets_size) = (given.stated.effort, options.max_bits.is_some() || options.max_size.is_some());
        let has_text = own.map_or(effort.is_some() || meets_size, |own| own.kind() == SampleKind::Text);
        let writes_weights = !matches!(target.constraints().product, Product::Ranges | Product::Instrumented);
        let is_fitted = has_text && effort != Some(Effort::Quick) && writes_weights;
        // At 8 bits, GPTQ has too little to gain for overfitting to matter.
        let is_narrow =
            given.stated.all().filter_map(|setting| setting.weights).any(|weights| weights.format.bits() < 8);
        let may_overfit = (is_narrow || meets_size) && !options.without.contains(&Refinement::Rounding);

        let entries = given.network.model.entry_functions();
        let wiring = Wiring::find(&entries, &options.carried.state)?;
        let budget = data::TokenBudget::of(&entries, &wiring, options.reading.limit.map(usize::from));
        Ok(WantedText {
            tokens: match own {
                None if is_fitted => budget.useful,
                Some(_) if is_fitted && may_overfit => budget.useful / 2,
                _ => 0,
            },
            most_tokens: if is_fitted { budget.most } else { 0 },
            memory: Limits::current().memory,
            threads: rayon::current_num_threads(),
        })
    })?;
    // The job itself will say all that there is to say.
    Ok(Finished { messages: Messages::default(), ..checked })
}
