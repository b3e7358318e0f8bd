//! What every job starts and ends with.

use std::path::PathBuf;
use std::sync::Arc;

use super::files::{Outputs, files_read};
use super::{Finished, Messages, ModelSource, machines};
use crate::error::Result;
use crate::flag;
use crate::limits::Limits;
use crate::options::Options;
use crate::progress::{Progress, Silent};

pub(super) struct Context<'a> {
    pub options: &'a Options,
    pub progress: &'a dyn Progress,
    pub messages: Messages,
    pub outputs: Outputs<'a>,
}

/// Runs `work` on threads of its own, which know the limits in `options`, once those are checked.
pub fn within_limits<T: Send>(options: &Options, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let (machine, usual) = (options.machine, Limits::default());
    let limits = Limits {
        most_elements: machine.max_elements.unwrap_or(usual.most_elements),
        most_loop_trips: machine.max_loop_trips.unwrap_or(usual.most_loop_trips),
        memory: machine.memory.map_or(usual.memory, |bytes| usize::try_from(bytes).unwrap_or(usize::MAX)),
        notation: options.caller.notation,
    };
    limits.run(machine.threads.map_or(0, usize::from), &options.caller.cancel, || {
        options.check()?;
        work()
    })
}

/// `models` are all that the job reads beside what `options` name.
pub(super) fn run_job<T: Send>(
    models: &[&ModelSource],
    options: &Options,
    work: impl FnOnce(&mut Context) -> Result<T> + Send,
) -> Result<Finished<T>> {
    within_limits(options, || {
        let mut context = Context {
            options,
            progress: options.caller.progress.as_deref().unwrap_or(&Silent),
            messages: Messages::default(),
            outputs: Outputs::new(|| files_read(models, options)),
        };
        context.messages.uses(&[flag::THREADS, flag::MEMORY, flag::MAX_ELEMENTS, flag::MAX_LOOP_TRIPS]);
        machines::open(&options.machine)?.serve(|| {
            let result = work(&mut context)?;
            context.messages.warn_of_unused(options);
            Ok(Finished { result, messages: context.messages })
        })
    })
}

impl Context<'_> {
    /// The files that saving the job's result must never overwrite.
    pub fn kept_files(&self) -> Arc<[PathBuf]> {
        if self.options.caller.is_one_off { Arc::default() } else { self.outputs.inputs().into() }
    }
}
