//! The commands as jobs inside another program, such as Python's interpreter.
//!
//! The host passes the words of a command line, so it has every flag with no code of its own. The job runs on its own
//! threads, never calls the host, prints nothing, and leaves a transcript of what it would have said.

use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::{ArgAction, CommandFactory, Parser};
use serde_json::{Map, Value, json};

use super::args::CommandLine;
use super::console::Console;
use super::inputs::files_read_by;
use super::modules;
use super::output::Outputs;
pub use super::output::remove_drafts;
pub use super::run_program;
use super::transcript::{Ending, Transcript};
use crate::data::vocabulary_sizes;
use crate::error::{Result, error};
use crate::import;
use crate::ir::{Function, Module};
use crate::limits::{Cancel, Limits};
use crate::model::inputs_of;
pub use crate::targets::python::set_host as set_python;

/// A command that is running or has ended. Dropping it cancels it.
pub struct Job {
    transcript: Arc<Transcript>,
    cancel: Cancel,
}

impl Job {
    /// Starts the command with these arguments, which never overwrites `earlier_inputs`. The error says why they
    /// are no command line.
    pub fn start(arguments: Vec<OsString>, earlier_inputs: Vec<PathBuf>) -> Result<Self, String> {
        let line = parse(arguments)?;
        Ok(Self::spawn(move |console, cancel| super::execute(&line, &earlier_inputs, console, cancel).map(drop)))
    }

    /// Starts a job that prints, as JSON, the arguments and results of each public function of `module`.
    pub fn list_signatures(module: PathBuf) -> Self {
        Self::spawn(move |console, cancel| {
            let list = || {
                modules::with_module(&module, |module| {
                    let mut functions = Map::new();
                    for function in module.functions.iter().filter(|function| function.is_public()) {
                        functions.insert(function.name.clone(), signature_of(function, &module));
                    }
                    console.print(&json!(functions).to_string())
                })
            };
            Limits::default().run(0, cancel, list)
        })
    }

    fn spawn(work: impl FnOnce(&Console, &Cancel) -> Result<()> + Send + 'static) -> Self {
        let job = Self { transcript: Arc::default(), cancel: Cancel::default() };
        let (transcript, cancel) = (job.transcript.clone(), job.cancel.clone());
        let run = move || {
            let console = Console::recording(transcript.clone());
            transcript.end(match catch_unwind(AssertUnwindSafe(|| work(&console, &cancel))) {
                Ok(Ok(())) => Ending::Done,
                Ok(Err(error)) => Ending::Failed(error.to_string()),
                Err(panic) => Ending::of_panic(&*panic),
            });
        };
        if let Err(cause) = std::thread::Builder::new().spawn(run) {
            job.transcript.end(Ending::Failed(format!("cannot start a thread: {cause}")));
        }
        job
    }

    /// The transcript as JSON, if the job ends within `patience`.
    pub fn wait(&self, patience: Duration) -> Option<String> {
        if self.cancel.is_out_of_memory() {
            self.transcript.end(Ending::OutOfMemory);
        }
        self.transcript.wait(patience)
    }

    /// The stage at hand, its finished steps, and all its steps.
    pub fn progress(&self) -> (String, usize, usize) {
        self.transcript.progress()
    }

    /// Makes the job end soon, without putting any more files in place.
    pub fn cancel(&self) {
        self.cancel.cancel();
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.cancel();
    }
}

fn signature_of(function: &Function, module: &Module) -> Value {
    // Exporters put a lookup, or the names of arguments, in a function of its own, which importing inlines.
    let imported = import::import(module.clone(), Some(&function.name)).ok();
    let inlined = imported.as_ref().map(|model| &model.function);
    let inlined = inlined.filter(|inlined| inlined.arguments().len() == function.arguments().len()).unwrap_or(function);
    let argument_names: Vec<_> = inputs_of(inlined).into_iter().map(|input| input.names).collect();
    let vocabularies = vocabulary_sizes(inlined);
    let result_names: Vec<_> =
        (0..function.result_types.len()).map(|position| function.result_name(position)).collect();
    let argument_types: Vec<_> = inputs_of(inlined).into_iter().map(|input| input.ty.to_string()).collect();
    json!({"argument_names": argument_names, "argument_types": argument_types, "vocabularies": vocabularies, "result_names": result_names})
}

/// The files that the command with these arguments reads. The error says why they are no command line.
pub fn input_files(arguments: Vec<OsString>) -> Result<Vec<PathBuf>, String> {
    Ok(files_read_by(&parse(arguments)?))
}

/// Writes a file that the host has made, as a command would: whole or not at all, and never over one of `inputs`.
/// `kind` is `module`, `statistics` or `report`.
pub fn write_file(path: &Path, kind: &str, bytes: &[u8], inputs: Vec<PathBuf>) -> Result<()> {
    let kind = kind.parse().map_err(|_| error!("there is no output of the kind `{kind}`"))?;
    let mut file = Outputs::new(|| inputs).claim(path, kind)?;
    file.write_bytes(bytes)?;
    file.finish()
}

/// Says why these arguments are no command line, if they are none. It reads no file.
pub fn check(arguments: Vec<OsString>) -> Result<(), String> {
    parse(arguments).map(drop)
}

fn parse(arguments: Vec<OsString>) -> Result<CommandLine, String> {
    CommandLine::try_parse_from(std::iter::once("quantize".into()).chain(arguments)).map_err(|error| {
        let text = error.to_string();
        let cause = text.split("\nUsage:").next().and_then(|text| text.split("\nFor more information").next());
        cause.unwrap_or_default().trim().trim_start_matches("error: ").to_owned()
    })
}

/// As JSON: for each command, its flags by their long names. The main command is called `quantize`.
pub fn flags() -> String {
    let main = CommandLine::command();
    let mut commands = Map::new();
    for command in std::iter::once(&main).chain(main.get_subcommands()) {
        let mut flags = Map::new();
        for flag in command.get_arguments() {
            let Some(name) = flag.get_long() else { continue };
            let choices: Vec<_> = flag.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
            let description = json!({
                "heading": flag.get_help_heading(),
                "is_switch": !flag.get_action().takes_values(),
                "is_repeated": matches!(flag.get_action(), ArgAction::Append),
                "choices": choices,
            });
            flags.insert(name.into(), description);
        }
        commands.insert(command.get_name().into(), flags.into());
    }
    json!(commands).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn transcript_of(job: &Job) -> Value {
        serde_json::from_str(&job.wait(Duration::from_secs(600)).unwrap()).unwrap()
    }

    #[test]
    fn a_panic_ends_only_the_job() {
        let job = Job::spawn(|_, cancel| Limits::default().run(2, cancel, || panic!("index {} is past the end", 7)));
        assert_eq!(transcript_of(&job)["ending"], json!({"kind": "panicked", "cause": "index 7 is past the end"}));
    }

    #[test]
    fn a_job_records_its_report_and_its_warnings() {
        let folder = tempfile::tempdir().unwrap();
        let output = folder.path().join("out.mlir");
        let words = ["examples/digits/model.mlir", "--preset=w8", "--limit=3", "-o", output.to_str().unwrap()];
        let transcript = transcript_of(&Job::start(words.map(OsString::from).to_vec(), Vec::new()).unwrap());
        assert_eq!(transcript["ending"]["kind"], "done");
        assert_eq!(transcript["warnings"], json!(["--limit has no effect, since no samples are read"]));
        assert!(transcript["report"]["text"].as_str().unwrap().starts_with("Units: 5 quantized"));
        assert!(output.exists());
    }
}
