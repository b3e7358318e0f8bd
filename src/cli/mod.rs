//! The command line: flags, progress, files and exit codes. Only this module prints.

mod args;
mod bench;
mod compare;
mod console;
mod convert;
mod entries;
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
mod values;

use std::process::ExitCode;

use clap::error::{ContextKind, ErrorKind};
use clap::{CommandFactory, Parser};

use crate::error::Result;
use crate::limits::{Cancel, Limits};
use args::{Command, CommandLine, MachineArgs};
use console::Console;
pub use memory::Allocator;

/// How a command that ran to its end came out.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Status {
    Done = 0,
    Failed = 1,
    FallsShort = 3,
}

impl From<crate::driver::Status> for Status {
    fn from(status: crate::driver::Status) -> Self {
        match status {
            crate::driver::Status::Done => Self::Done,
            crate::driver::Status::FallsShort => Self::FallsShort,
        }
    }
}

/// Runs the `quantize` program on the arguments of this process.
pub fn main() -> ExitCode {
    let CommandLine { command, quantize } = CommandLine::try_parse().unwrap_or_else(|error| reworded(error).exit());
    output::clean_up_on_sudden_exits();
    ExitCode::from(match command {
        None => execute(&quantize.machine, |console| quantize::run(&quantize, console)),
        Some(Command::Inspect(args)) => execute(&args.machine, |console| inspect::run(&args, console)),
        Some(Command::Calibrate(args)) => execute(&args.machine, |console| statistics::calibrate(&args, console)),
        Some(Command::Merge(args)) => execute(&args.machine, |console| statistics::merge(&args, console)),
        Some(Command::Compare(args)) => execute(&args.machine, |console| compare::run(&args, console)),
        Some(Command::Run(args)) => execute(&args.machine, |console| run::run(&args, console)),
        Some(Command::Convert(args)) => execute(&args.machine, |console| convert::run(&args, console)),
        Some(Command::Bench(args)) => execute(&args.machine, |console| bench::run(&args, console)),
        Some(Command::Completions { shell }) => execute(&quantize.machine, |console| {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut CommandLine::command(), "quantize", &mut script);
            console.print(&String::from_utf8_lossy(&script)).map(|()| Status::Done)
        }),
    } as u8)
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

fn execute(machine: &MachineArgs, command: impl FnOnce(&Console) -> Result<Status> + Send) -> Status {
    let console = Console::new(machine.quiet);
    let usual = Limits::default();
    let limits = Limits {
        most_elements: machine.max_elements.unwrap_or(usual.most_elements),
        most_loop_trips: machine.max_loop_trips.unwrap_or(usual.most_loop_trips),
    };
    let threads = machine.threads.map_or(0, usize::from);
    limits.run(threads, &Cancel::default(), || command(&console)).unwrap_or_else(|error| {
        console.error(&error);
        Status::Failed
    })
}
