//! `--verify`: runs the written file in its runtime, and compares its results with those of our engine.
//!
//! A report is measured with our own engine, so it cannot see a compiler's fault, or one in how we write a file.

mod agreement;
mod runtime;
mod trial;

use std::path::Path;
use std::time::{Duration, Instant};

pub use runtime::{Answer, Launch, Runtime, wait};
pub use trial::{Call, Trial};

use crate::error::{Result, error};
use crate::flag::{VERIFY, VERIFY_ALWAYS};
use crate::limits::Limits;
use crate::options::Verify;
use crate::progress::Progress;
use crate::report::Verified;
use crate::wording::{count, decibels};
use runtime::Installed;

/// What `auto` may spend however short the job was.
const LEAST_ALLOWANCE: Duration = Duration::from_secs(5);

/// When `auto` gives up on a compiler that it has underestimated, or that never finishes.
const LEAST_DEADLINE: Duration = Duration::from_secs(90);

/// A module or a .tflite file on disk.
#[derive(Clone, Copy)]
pub struct OnDisk<'a> {
    pub file: &'a Path,
    pub weights: Option<&'a Path>,
}

#[derive(Clone)]
pub enum Verdict {
    /// With the reason.
    NotRun(String),
    /// The same under `always`.
    Missed(String),
    /// With the runtime's complaint.
    Refused(&'static Runtime, String),
    Ran(Verified),
}

pub struct Verifier {
    /// Or why the file will not be run.
    installed: Result<(&'static Runtime, Installed), String>,
    is_required: bool,
    job_start: Instant,
}

impl Verifier {
    /// `runtime` is the one that takes the file, or why none does. Fails ahead of the work if `always` cannot be met.
    pub fn new(mode: Verify, runtime: Result<&'static Runtime, String>) -> Result<Self> {
        let installed = match runtime {
            _ if mode == Verify::Never => Err(format!("{VERIFY} is never")),
            Ok(runtime) => runtime.find().map(|installed| (runtime, installed)),
            Err(reason) => Err(reason),
        };
        if let (Verify::Always, Err(reason)) = (mode, &installed) {
            return Err(error!("{VERIFY_ALWAYS} cannot run the file: {reason}"));
        }
        Ok(Self { installed, is_required: mode == Verify::Always, job_start: Instant::now() })
    }

    /// Whether the job has to keep its models for a [`Trial`].
    pub fn wants_trial(&self) -> bool {
        self.installed.is_ok()
    }

    /// `trial`, unless it is too slow for `auto`. Dropping it early frees a large model's weights.
    pub fn affordable(&self, trial: Option<Trial>) -> Result<Trial, String> {
        let (runtime, _) = self.installed.as_ref().map_err(String::clone)?;
        let trial = trial.ok_or("the job has no float model to compare it with")?;
        if !self.is_required && runtime.holds_floats && trial.bytes_as_floats() > Limits::current().memory {
            return Err(format!("{runtime} would need more memory than the job may use; {VERIFY_ALWAYS} lets it"));
        }
        let expected = runtime.expected_time(trial.quantized());
        if !self.is_required && expected > self.job_start.elapsed().max(LEAST_ALLOWANCE) {
            let seconds = expected.as_secs();
            return Err(format!(
                "{runtime} would take about {seconds} s to compile it; {VERIFY_ALWAYS} waits for that"
            ));
        }
        Ok(trial)
    }

    pub fn verify(&self, trial: Result<Trial, String>, written: OnDisk, progress: &dyn Progress) -> Result<Verdict> {
        let (trial, (runtime, installed)) = match (trial, &self.installed) {
            (Ok(trial), Ok(installed)) => (trial, installed),
            (Err(reason), _) => return Ok(self.not_run(reason)),
            (_, Err(reason)) => return Ok(self.not_run(reason.clone())),
        };
        let deadline = (!self.is_required).then(|| LEAST_DEADLINE.max(3 * self.job_start.elapsed()));
        progress.begin("Verifying", 2);
        let calls = match trial.calls(runtime)? {
            Ok(calls) => calls,
            Err(reason) => return Ok(self.not_run(reason)),
        };
        progress.advance();
        let answer = match installed {
            Installed::Python(python) => runtime
                .run_script(python, written, &calls, trial.interface(), deadline)?
                .map(|results| agreement::judge(runtime, &trial, &calls, &results)),
            Installed::Program(program, run) => run(program, written.file, &calls, deadline)?,
        };
        match answer {
            Answer::Results(verified) => {
                Ok(Verdict::Ran(Verified { samples: trial.sample_count(runtime), ..verified }))
            }
            Answer::Refused(complaint) => Ok(Verdict::Refused(runtime, complaint)),
            Answer::Unusable(cause) => Ok(self.not_run(format!("{runtime} is installed, but does not start: {cause}"))),
            Answer::TooSlow => Ok(self.not_run(format!("{runtime} took too long; {VERIFY_ALWAYS} waits for it"))),
        }
    }

    fn not_run(&self, reason: String) -> Verdict {
        if self.is_required { Verdict::Missed(reason) } else { Verdict::NotRun(reason) }
    }
}

impl Verdict {
    /// For the summary.
    pub fn line(&self) -> String {
        match self {
            Self::NotRun(reason) | Self::Missed(reason) => format!("The file was not run: {reason}"),
            Self::Refused(runtime, _) => format!("Not verified: {runtime} cannot run the file"),
            Self::Ran(verified) => verified.line(),
        }
    }

    /// Why the file must not be shipped.
    pub fn shortfall(&self) -> Option<String> {
        match self {
            Self::Missed(reason) => Some(format!("{VERIFY_ALWAYS} cannot run the file: {reason}")),
            Self::Refused(runtime, complaint) => Some(format!("{runtime} cannot run the file: {complaint}")),
            Self::Ran(verified) if !verified.agrees => Some(format!(
                "{} disagrees with our engine, so the figures do not hold there: `{}` keeps {} instead of {}; \
                 try another target or another release of the runtime, and please report the model",
                verified.title,
                verified.output,
                decibels(verified.sqnr_db),
                decibels(verified.engine_sqnr_db)
            )),
            Self::NotRun(_) | Self::Ran(_) => None,
        }
    }

    pub fn verified(&self) -> Option<Verified> {
        if let Self::Ran(verified) = self { Some(verified.clone()) } else { None }
    }
}

impl Verified {
    pub fn line(&self) -> String {
        let inputs = if self.samples == 0 { "made-up inputs".to_owned() } else { count(self.samples, "sample") };
        let (found, expected) = (decibels(self.sqnr_db), decibels(self.engine_sqnr_db));
        let lead = if self.agrees { "Verified" } else { "Not verified" };
        if let Some((found, expected)) = self.kl.zip(self.engine_kl) {
            let title = self.title;
            return format!(
                "{lead}: the file has a KL of {found:.4} in {title}, and {expected:.4} in our engine, on {inputs}"
            );
        }
        if self.sqnr_db == f64::INFINITY {
            return format!("{lead}: the file gives the float model's results in {}, on {inputs}", self.title);
        }
        format!("{lead}: the file keeps {found} in {}, and {expected} in our engine, on {inputs}", self.title)
    }
}
