//! The terminal: results on stdout; progress, notes and errors on stderr.

use std::io::{ErrorKind, Write};
use std::sync::{Mutex, PoisonError};

use anstream::stderr;
use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::Status;
use crate::error::{Error, Result};
use crate::job::Messages;
use crate::progress::{Progress, WholeJob};

/// The bar shows the whole job in so many parts.
const BAR_LENGTH: u64 = 1000;

pub struct Console {
    pub is_quiet: bool,
    /// Draws only on a terminal.
    bar: ProgressBar,
    job: Mutex<WholeJob>,
}

impl Console {
    pub fn new(is_quiet: bool) -> Self {
        let target = if is_quiet { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stderr() };
        let style = ProgressStyle::with_template("{prefix:16} {wide_bar} {percent:>3}% {msg:>9} {elapsed:>4}");
        let bar = ProgressBar::with_draw_target(Some(BAR_LENGTH), target)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        Self { is_quiet, bar, job: Mutex::default() }
    }

    /// The bar goes on where that of an export has ended.
    pub fn start_at(&self, share: f64) {
        *self.job.lock().unwrap_or_else(PoisonError::into_inner) = WholeJob::from_share(share);
    }

    fn draw(&self, change: impl FnOnce(&mut WholeJob)) {
        let mut job = self.job.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut job);
        let [done, steps] = job.steps();
        self.bar.set_position((job.share() * BAR_LENGTH as f64) as u64);
        self.bar.set_message(format!("{done}/{steps}"));
    }

    /// A command's result. A reader that has gone away is no error.
    pub fn print(&self, text: &str) -> Result<()> {
        self.clear();
        let mut stdout = std::io::stdout();
        match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
            Err(cause) if cause.kind() != ErrorKind::BrokenPipe => Err(Error::io("write", "stdout".as_ref(), &cause)),
            _ => Ok(()),
        }
    }

    /// The closing lines of a command. They give way if its result has taken stdout.
    pub fn summary(&self, text: &str, is_stdout_taken: bool) -> Result<()> {
        if self.is_quiet {
            return Ok(());
        }
        if is_stdout_taken {
            self.say(text.trim_end());
            return Ok(());
        }
        self.print(text)
    }

    /// A job's notes, warnings and shortfalls. Its verdicts belong to the command's result.
    pub fn tell(&self, messages: &Messages) -> Status {
        self.clear();
        for note in messages.notes.iter().filter(|_| !self.is_quiet) {
            self.label("note", AnsiColor::Cyan, note);
        }
        for warning in messages.warnings.iter().chain(&messages.shortfalls) {
            self.label("warning", AnsiColor::Yellow, warning);
        }
        if messages.shortfalls.is_empty() { Status::Done } else { Status::FallsShort }
    }

    pub fn error(&self, error: &Error) {
        self.label("error", AnsiColor::Red, &error.to_string());
    }

    fn label(&self, label: &str, colour: AnsiColor, text: &str) {
        let style = Style::new().bold().fg_color(Some(colour.into()));
        let lines: Vec<_> = text.lines().map(crate::wording::printable).collect();
        self.say(&format!("{style}{label}:{style:#} {}", lines.join("\n")));
    }

    fn say(&self, text: &str) {
        self.clear();
        // There is nowhere left to report a failure of stderr.
        _ = writeln!(stderr(), "{text}");
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }
}

impl Progress for Console {
    fn begin(&self, stage: &str, steps: usize) {
        if self.bar.is_finished() {
            // The next part of a split file.
            self.bar.reset();
            self.start_at(0.0);
        }
        self.bar.set_prefix(stage.to_owned());
        self.draw(|job| job.begin(stage, steps));
    }

    fn advance(&self) {
        self.draw(WholeJob::advance);
    }

    fn expect(&self, stages: &[(&'static str, f64)]) {
        self.job.lock().unwrap_or_else(PoisonError::into_inner).expect(stages.to_vec());
    }
}
