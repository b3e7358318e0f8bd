//! Times programs with IREE's command-line tools.

use std::process::Command;

use serde::Deserialize;

use crate::error::{Result, error};
use crate::limits::check_cancelled;
use crate::progress::Progress;
use crate::targets::mlir::bench::{Compiler, Program, Timing, output_of};
use crate::targets::mlir::lower::Lowering;
use crate::targets::mlir::storage::Access;

const COMPILER: &str = "iree-compile";
const TIMER: &str = "iree-benchmark-module";
const BINARY: &str = "module.vmfb";
const ROUNDS: usize = 3;

pub struct IreeCompiler(Lowering);

impl IreeCompiler {
    pub fn find(lowering: Lowering) -> Result<Self> {
        for tool in [COMPILER, TIMER] {
            if !matches!(output_of(Command::new(tool).arg("--help")), Ok(Ok(_))) {
                return Err(error!("cannot run {tool}").help(
                    "install IREE with `pip install iree-base-compiler iree-base-runtime`, and put it on the PATH",
                ));
            }
        }
        Ok(Self(lowering))
    }
}

impl Compiler for IreeCompiler {
    fn lowering(&self) -> Lowering {
        self.0
    }

    fn access(&self) -> Access {
        Access::IreeParameters
    }

    fn time(&self, programs: &[Program], progress: &dyn Progress) -> Result<Vec<Timing>> {
        progress.begin("Compiling", programs.len());
        let mut timings = Vec::new();
        for program in programs {
            check_cancelled()?;
            let mut command = Command::new(COMPILER);
            command.arg(program.module()).arg("-o").arg(program.file(BINARY)).args(super::FLAGS);
            timings.push(output_of(&mut command)?.map(|_| f64::INFINITY));
            progress.advance();
        }
        progress.begin("Timing", ROUNDS * programs.len());
        for _ in 0..ROUNDS {
            for (program, timing) in programs.iter().zip(&mut timings) {
                check_cancelled()?;
                if let Ok(best) = *timing {
                    *timing =
                        time_round(program, rayon::current_num_threads())?.map(|milliseconds| milliseconds.min(best));
                }
                progress.advance();
            }
        }
        Ok(timings)
    }
}

#[derive(Deserialize)]
struct Results {
    benchmarks: [Benchmark; 1],
}

#[derive(Deserialize)]
struct Benchmark {
    real_time: f64,
}

/// As docs/xla-and-iree.md tells users to run a module. Otherwise IREE 3.14's caller, when it wakes, takes the core of
/// the worker that woke it, and spins there until that worker has had another turn.
fn timer() -> Command {
    const AS_BATCH: [&str; 2] = ["--batch", "0"];
    if !matches!(output_of(Command::new("chrt").args(AS_BATCH).arg("true")), Ok(Ok(_))) {
        return Command::new(TIMER);
    }
    let mut command = Command::new("chrt");
    command.args(AS_BATCH).arg(TIMER);
    command
}

fn time_round(program: &Program, threads: usize) -> Result<Timing> {
    let mut command = timer();
    command.arg(format!("--module={}", program.file(BINARY).display()));
    command.args(["--function=main", "--benchmark_format=json", "--time_unit=ms"]);
    command.args(["--benchmark_min_time=0.2s", "--benchmark_min_warmup_time=0.05"]);
    if threads == 1 {
        command.arg("--device=local-sync");
    } else {
        command.args(["--device=local-task", &format!("--task_topology_max_group_count={threads}")]);
    }
    if program.has_weights_file {
        command.arg(format!("--parameters=model={}", program.weights().display()));
    }
    for input in &program.inputs {
        let sizes: String = input.shape.iter().map(|size| format!("{size}x")).collect();
        command.arg(format!("--input={sizes}{}=1", input.element));
    }
    let read = |text: Vec<u8>| serde_json::from_slice::<Results>(&text).map_err(|cause| format!("{TIMER}: {cause}"));
    Ok(output_of(&mut command)?.and_then(read).map(|results| results.benchmarks[0].real_time))
}
