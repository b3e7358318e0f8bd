//! The runtimes, each reached through `run_file.py` in a process of its own, since a compiler may crash.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::json;

use super::Written;
use super::trial::{Call, TfliteInterface};
use crate::choice::Choice;
use crate::data::{read_arrays, write_npz};
use crate::error::{Error, Result};
use crate::ir::{Module, Operation, Tensor};
use crate::limits::check_cancelled;
use crate::model::Model;
use crate::model::units::marks;
use crate::report::Runtime;
use crate::targets::mlir::lower::{Form, IREE_FLAGS, Output, Target};
use crate::targets::python::Python;
use crate::wording::printable;

const SCRIPT: &str = include_str!("run_file.py");

pub(super) enum Answer {
    /// For each call, as floats.
    Results(Vec<Vec<Tensor>>),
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

impl Runtime {
    /// The one that takes `output` as it is, or why none does.
    pub fn of(output: Output) -> Result<Self, String> {
        match output.target {
            _ if output.tflite.is_some() => Ok(Self::Litert),
            Some(Target::Xla) => Ok(Self::Xla),
            Some(Target::Iree) => Ok(Self::Iree),
            None if output.form() == Form::Integer => Ok(Self::Xla),
            _ => Err("no runtime takes this form as it is; see --target xla, --target iree and -o FILE.tflite".into()),
        }
    }

    /// The one that `module` was written for, or why there is none.
    pub fn recorded_in(module: &Module) -> Result<Self, String> {
        let name = module.functions.iter().find_map(|function| function.attributes.get(marks::TARGET)?.as_str());
        Self::of(Output { target: name.and_then(Target::from_name), ..Output::default() })
    }

    pub(super) fn find(self) -> Result<Python, String> {
        let (packages, distributions): (&[&str], _) = match self {
            Self::Xla => (&["jax"], "jax"),
            Self::Iree => (&["iree.compiler", "iree.runtime"], "iree-base-compiler iree-base-runtime"),
            Self::Litert => (&["ai_edge_litert"], "ai-edge-litert"),
        };
        Python::with_packages(packages)
            .ok_or_else(|| format!("{self} is not installed; `pip install {distributions}` adds it"))
    }

    /// To load `model` and make a few calls. The rates are rough, from one core and the benchmarks' models.
    pub(super) fn expected_time(self, model: &Model) -> Duration {
        let (start, per_kernel, per_megabyte) = match self {
            Self::Xla => (1.0, 0.02, 0.02),
            Self::Iree => (1.0, 0.2, 0.05),
            Self::Litert => (0.3, 0.0, 0.02),
        };
        let operations = model.function.operations();
        let is_kernel = |op: &Operation| {
            matches!(op.stablehlo(), "dot" | "dot_general" | "convolution" | "reduce" | "reduce_window" | "gather")
        };
        let kernels = operations.iter().filter(|op| is_kernel(op)).count();
        let bytes: usize = operations.iter().filter_map(|op| op.constant()).map(|data| data.data().bytes()).sum();
        Duration::from_secs_f64(start + per_kernel * kernels as f64 + per_megabyte * bytes as f64 / 1e6)
    }

    pub(super) fn run(
        self,
        python: &Python,
        written: Written,
        calls: &[Call],
        tflite: Option<&TfliteInterface>,
        deadline: Option<Duration>,
    ) -> Result<Answer> {
        let folder = tempfile::tempdir().map_err(|cause| Error::io("write", &std::env::temp_dir(), &cause))?;
        let folder = folder.path();
        let job = json!({
            "runtime": self,
            "entries": calls.iter().map(|call| &call.entry).collect::<Vec<_>>(),
            "iree_flags": IREE_FLAGS,
            "tflite": tflite,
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
    let mut results = read_arrays(&folder.join(format!("results{call}.npz")))?;
    results.sort_by_key(|(name, _)| name.parse::<usize>().ok());
    Ok(results.into_iter().map(|(_, tensor)| tensor).collect())
}

/// `None` if `child` had to be stopped at the deadline.
fn wait(mut child: Child, deadline: Option<Duration>) -> Result<Option<ExitStatus>> {
    /// In which the script stops its own compiler.
    const GRACE: Duration = Duration::from_secs(10);
    let start = Instant::now();
    loop {
        if let Some(status) = child.try_wait().map_err(|cause| Error::io("run", "python".as_ref(), &cause))? {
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
