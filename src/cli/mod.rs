//! The command line: it fills [`Options`], calls a job, and prints. Only this module prints.

mod args;
mod commands;
mod console;
mod export;
mod parts;
mod summary;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use clap::error::{ContextKind, ErrorKind};
use clap::{CommandFactory, Parser};

use crate::error::Result;
use crate::flag::Notation;
use crate::job::{files, memory};
use crate::options::{Caller, Options};
use args::{Command, CommandLine};
use console::Console;
pub use export::Exporter;
use export::Opener;

/// The exit status.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Status {
    Done = 0,
    Failed = 1,
    BadUsage = 2,
    FallsShort = 3,
}

/// Runs the `quantize` program on the arguments of this process.
pub fn main() -> ExitCode {
    ExitCode::from(run_program(std::env::args_os().collect(), None))
}

/// Gives the exit status for `words`, of which the first is the program's name. The process is taken to be ours:
/// bad usage, a signal and a lack of memory all end it.
pub fn run_program(words: Vec<OsString>, exporter: Option<Exporter>) -> u8 {
    memory::exit_when_refused();
    let line = CommandLine::try_parse_from(words).unwrap_or_else(|error| reworded(error).exit());
    files::clean_up_on_sudden_exits();
    let console = Arc::new(Console::new(line.quiet));
    let caller =
        Caller { progress: Some(console.clone()), notation: Notation::Flags, is_one_off: true, ..Caller::default() };
    let opener = Opener { exporter, console: &console };
    let status = dispatch(line, opener, Options { caller, ..Options::default() }, &console).unwrap_or_else(|error| {
        console.error(&error);
        if error.is_usage() { Status::BadUsage } else { Status::Failed }
    });
    console.clear();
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

/// `usual` is what all commands start from.
fn dispatch(line: CommandLine, opener: Opener, usual: Options, console: &Console) -> Result<Status> {
    match line.command {
        None => commands::quantize(line.quantize, opener, usual, console),
        Some(Command::Inspect(args)) => commands::inspect(args, opener, usual, console),
        Some(Command::Calibrate(args)) => commands::calibrate(args, usual, console),
        Some(Command::Merge(args)) => commands::merge(args, usual, console),
        Some(Command::Compare(args)) => commands::compare(args, opener, usual, console),
        Some(Command::Run(args)) => commands::run(args, usual, console),
        Some(Command::Convert(args)) => commands::convert(args, opener, usual, console),
        Some(Command::Bench(args)) => commands::bench(args, usual, console),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut CommandLine::command(), "quantize", &mut script);
            console.print(&String::from_utf8_lossy(&script)).map(|()| Status::Done)
        }
    }
}
