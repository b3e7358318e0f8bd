//! The runtimes, each reached through `run_file.py` in a process of its own, since a compiler may crash.

use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::json;

use super::OnDisk;
use super::trial::{Call, Interface};
use crate::data::{read_arrays, write_npz};
use crate::error::{Error, Result};
use crate::ir::{Operation, Tensor};
use crate::limits::check_cancelled;
use crate::model::Model;
use crate::report::Verified;
use crate::targets::python::Python;
use crate::wording::printable;

const SCRIPT: &str = include_str!("run_file.py");

pub enum Answer<T> {
    Results(T),
    Refused(String),
    /// The runtime is broken, whatever the file.
    Unusable(String),
    TooSlow,
}

/// What the script leaves in `ending.json`.
#[derive(Deserialize)]
enum Ending {
    Done,
    Refused(String),
    Unusable(String),
    TooSlow,
}

pub struct Runtime {
    /// What the script and reports call it.
    pub id: &'static str,
    pub title: &'static str,
    pub launch: Launch,
    pub compiler_flags: &'static [&'static str],
    /// An open batch has become one row in its files.
    pub takes_one_row: bool,
    /// It takes tokens and gives their logits, and keeps any state to itself.
    pub takes_whole_texts: bool,
    /// It widens all weights to `f32` in memory.
    pub holds_floats: bool,
    /// To load a file and make a few calls. The rates are rough, from one core and the benchmarks' models.
    pub seconds_to_start: f64,
    pub seconds_per_kernel: f64,
    pub seconds_per_megabyte: f64,
}

#[derive(Clone, Copy)]
pub enum Launch {
    /// Through the script. These are what Python must be able to import, and what `pip` installs for that.
    Python { packages: &'static [&'static str], distributions: &'static str },
    /// One of the runtime's own, on the `PATH`.
    Program { name: &'static str, run: RunProgram },
}

/// Takes the program, the file, the calls and the deadline.
type RunProgram = fn(&Path, &Path, &[Call], Option<Duration>) -> Result<Answer<Verified>>;

pub(super) enum Installed {
    Python(Python),
    Program(PathBuf, RunProgram),
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.title)
    }
}

impl<T> Answer<T> {
    pub(super) fn map<U>(self, change: impl FnOnce(T) -> U) -> Answer<U> {
        match self {
            Self::Results(results) => Answer::Results(change(results)),
            Self::Refused(complaint) => Answer::Refused(complaint),
            Self::Unusable(cause) => Answer::Unusable(cause),
            Self::TooSlow => Answer::TooSlow,
        }
    }
}

impl Runtime {
    pub(super) fn find(&self) -> Result<Installed, String> {
        match self.launch {
            Launch::Python { packages, distributions } => Python::with_packages(packages)
                .map(Installed::Python)
                .ok_or_else(|| format!("{self} is not installed; `pip install {distributions}` adds it")),
            Launch::Program { name, run } => which::which(name)
                .map(|program| Installed::Program(program, run))
                .map_err(|_| format!("{self} is not installed: there is no `{name}` on the PATH")),
        }
    }

    pub(super) fn expected_time(&self, model: &Model) -> Duration {
        let operations = model.function.operations();
        let is_kernel = |op: &Operation| {
            matches!(op.stablehlo(), "dot" | "dot_general" | "convolution" | "reduce" | "reduce_window" | "gather")
        };
        let kernels = operations.iter().filter(|op| is_kernel(op)).count();
        let bytes: usize = operations.iter().filter_map(|op| op.constant()).map(|data| data.data().bytes()).sum();
        let work = self.seconds_per_kernel * kernels as f64 + self.seconds_per_megabyte * bytes as f64 / 1e6;
        Duration::from_secs_f64(self.seconds_to_start + work)
    }

    /// Gives the results of each call, as floats.
    pub(super) fn run_script(
        &self,
        python: &Python,
        written: OnDisk,
        calls: &[Call],
        interface: &Interface,
        deadline: Option<Duration>,
    ) -> Result<Answer<Vec<Vec<Tensor>>>> {
        let folder = tempfile::tempdir().map_err(|cause| Error::io("write", &std::env::temp_dir(), &cause))?;
        let folder = folder.path();
        let job = json!({
            "runtime": self.id,
            "entries": calls.iter().map(|call| &call.entry).collect::<Vec<_>>(),
            "compiler_flags": self.compiler_flags,
            "interface": interface,
            "seconds": deadline.map(|deadline| deadline.as_secs()),
        });
        let log = folder.join("log.txt");
        let start = || {
            fs::write(folder.join("job.json"), job.to_string())?;
            for (number, call) in calls.iter().enumerate() {
                let named = call.inputs.iter().enumerate().map(|(place, input)| (place.to_string(), input.clone()));
                write_npz(&named.collect::<Vec<_>>(), &mut File::create(folder.join(format!("inputs{number}.npz")))?)?;
            }
            let mut script = python.script(SCRIPT);
            script.arg(folder).arg(written.file).args(written.weights);
            script.stdout(Stdio::null()).stderr(File::create(&log)?).spawn()
        };
        let child = start().map_err(|cause| Error::io("write", folder, &cause))?;
        let Some(status) = wait(child, deadline)? else { return Ok(Answer::TooSlow) };

        let ending = fs::read(folder.join("ending.json")).ok().and_then(|text| serde_json::from_slice(&text).ok());
        Ok(match ending {
            Some(Ending::Done) => {
                Answer::Results((0..calls.len()).map(|call| read_results(folder, call)).collect::<Result<_>>()?)
            }
            Some(Ending::Refused(complaint)) => Answer::Refused(printable(&complaint)),
            Some(Ending::Unusable(cause)) => Answer::Unusable(printable(&cause)),
            Some(Ending::TooSlow) => Answer::TooSlow,
            None => {
                let printed = fs::read_to_string(&log).unwrap_or_default();
                let last_line: String = printed.lines().last().unwrap_or_default().chars().take(300).collect();
                Answer::Refused(format!("it has crashed ({status}) {}", printable(&last_line)).trim_end().to_owned())
            }
        })
    }
}

fn read_results(folder: &Path, call: usize) -> Result<Vec<Tensor>> {
    let mut results = read_arrays(&folder.join(format!("results{call}.npz")).into())?;
    results.sort_by_key(|(name, _)| name.parse::<usize>().ok());
    Ok(results.into_iter().map(|(_, tensor)| tensor).collect())
}

/// `None` if `child` had to be stopped at the deadline.
pub fn wait(mut child: Child, deadline: Option<Duration>) -> Result<Option<ExitStatus>> {
    /// In which the script stops its own compiler.
    const GRACE: Duration = Duration::from_secs(10);
    let start = Instant::now();
    loop {
        if let Some(status) = child.try_wait().map_err(|cause| Error::io("run", "the runtime".as_ref(), &cause))? {
            return Ok(Some(status));
        }
        let cancelled = check_cancelled();
        if cancelled.is_err() || deadline.is_some_and(|deadline| start.elapsed() > deadline + GRACE) {
            _ = child.kill();
            _ = child.wait();
            return cancelled.map(|()| None);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}
