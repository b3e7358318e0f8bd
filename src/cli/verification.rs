//! `--verify` on a file that a command writes.

use std::path::Path;

use super::Status;
use super::args::FormArgs;
use super::console::Console;
use super::output::is_stream;
use crate::error::Result;
use crate::job::Messages;
use crate::report::Runtime;
use crate::targets::verify::{Verdict, Verifier, Verify};

/// For the module or the .tflite file that goes to `path`. `is_split` stands for --split-input-file.
pub fn verifier_for(mode: Verify, form: &FormArgs, path: &Path, is_split: bool) -> Result<Verifier> {
    let runtime = Runtime::of(form.output(path)).and_then(|runtime| match is_split {
        _ if is_stream(path) => Err("it goes to a stream".to_owned()),
        true => Err("it holds several modules".to_owned()),
        false => Ok(runtime),
    });
    Verifier::new(mode, runtime)
}

/// Warns of a disagreement. The verdict's own line belongs in the command's summary.
pub fn tell(verdict: &Verdict, console: &Console) -> Status {
    if let Verdict::Ran(verified) = verdict {
        console.keep_verified(verified);
    }
    let shortfalls = Vec::from_iter(verdict.shortfall());
    let messages = Messages { verdicts: vec![verdict.line()], shortfalls, ..Messages::default() };
    console.tell(&messages);
    messages.status().into()
}
