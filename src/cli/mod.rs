//! The command line: flags, progress, files and exit codes. Only this module prints.

mod args;
mod bench;
mod compare;
mod console;
mod convert;
mod entries;
pub mod hosted;
mod inputs;
mod inspect;
mod memory;
mod module_files;
mod modules;
mod output;
mod quantize;
mod reports;
mod run;
mod statistics;
mod summary;
mod transcript;
mod values;
mod verification;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::{ContextKind, ErrorKind};
use clap::{CommandFactory, Parser};

use crate::error::Result;
use crate::limits::{Cancel, Limits};
use args::{Command, CommandLine};
use console::Console;
pub use memory::Allocator;
use output::Outputs;

/// How a command that ran to its end came out.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Status {
    Done = 0,
    Failed = 1,
    FallsShort = 3,
}

impl From<crate::job::Status> for Status {
    fn from(status: crate::job::Status) -> Self {
        match status {
            crate::job::Status::Done => Self::Done,
            crate::job::Status::FallsShort => Self::FallsShort,
        }
    }
}

/// Runs the `quantize` program on the arguments of this process.
pub fn main() -> ExitCode {
    ExitCode::from(run_program(std::env::args_os().collect()))
}

/// Gives the exit status for `words`, of which the first is the program's name. The process is taken to be ours:
/// bad usage, a signal and a lack of memory all end it.
pub fn run_program(words: Vec<OsString>) -> u8 {
    memory::exit_when_refused();
    let line = CommandLine::try_parse_from(words).unwrap_or_else(|error| reworded(error).exit());
    output::clean_up_on_sudden_exits();
    let console = Console::new(line.machine().quiet);
    let status = execute(&line, &[], &console, &Cancel::default()).unwrap_or_else(|error| {
        console.error(&error);
        Status::Failed
    });
    status as u8
}

/// Clap takes any second word for a command, and says so in terms that puzzle.
fn reworded(error: clap::Error) -> clap::Error {
    if error.kind() != ErrorKind::ArgumentConflict || error.get(ContextKind::InvalidSubcommand).is_none() {
        return error;
    }
    let advice = "expected one MODEL. Samples go after --calib. A command comes first, and is one of \
                  inspect, calibrate, merge, compare, run, convert and bench.";
    CommandLine::command().error(ErrorKind::TooManyValues, advice)
}

/// `earlier_inputs` are those of the jobs that this one builds on. It overwrites them no more than its own.
fn execute(line: &CommandLine, earlier_inputs: &[PathBuf], console: &Console, cancel: &Cancel) -> Result<Status> {
    let (machine, usual) = (line.machine(), Limits::default());
    let limits = Limits {
        most_elements: machine.max_elements.unwrap_or(usual.most_elements),
        most_loop_trips: machine.max_loop_trips.unwrap_or(usual.most_loop_trips),
        notation: quantize_base::flag::Notation::Flags,
        memory: machine.memory.map_or(usual.memory, |bytes| usize::try_from(bytes).unwrap_or(usize::MAX)),
    };
    let threads = machine.threads.map_or(0, usize::from);
    limits.run(threads, cancel, || {
        let outputs = &mut Outputs::new(|| [&inputs::files_read_by(line), earlier_inputs].concat());
        dispatch(line, outputs, console)
    })
}

fn dispatch(line: &CommandLine, outputs: &mut Outputs, console: &Console) -> Result<Status> {
    match &line.command {
        None => quantize::run(&line.quantize, outputs, console),
        Some(Command::Inspect(args)) => inspect::run(args, console),
        Some(Command::Calibrate(args)) => statistics::calibrate(args, outputs, console),
        Some(Command::Merge(args)) => statistics::merge(args, outputs, console),
        Some(Command::Compare(args)) => compare::run(args, outputs, console),
        Some(Command::Run(args)) => run::run(args, outputs, console),
        Some(Command::Convert(args)) => convert::run(args, outputs, console),
        Some(Command::Bench(args)) => bench::run(args, console),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut CommandLine::command(), "quantize", &mut script);
            console.print(&String::from_utf8_lossy(&script)).map(|()| Status::Done)
        }
    }
}
