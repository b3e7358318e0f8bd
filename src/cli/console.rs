//! The terminal: results on stdout; progress, notes and errors on stderr.

use std::io::{ErrorKind, Write};
use std::sync::Arc;

use anstream::stderr;
use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::transcript::Transcript;
use crate::error::{Error, Result};
use crate::job::Messages;
use crate::progress::Progress;
use crate::report::{Report, Verified};

pub struct Console {
    is_quiet: bool,
    /// Draws only on a terminal.
    bar: ProgressBar,
    /// Takes the terminal's place in a hosted job.
    transcript: Option<Arc<Transcript>>,
}

impl Console {
    pub fn new(is_quiet: bool) -> Self {
        let target = if is_quiet { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stderr() };
        let style = ProgressStyle::with_template("{msg:16} {wide_bar} {pos}/{len}, {eta} left");
        let bar = ProgressBar::with_draw_target(None, target)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        Self { is_quiet, bar, transcript: None }
    }

    pub fn recording(transcript: Arc<Transcript>) -> Self {
        Self { is_quiet: true, bar: ProgressBar::hidden(), transcript: Some(transcript) }
    }

    /// Hands a host the report. A terminal shows it in the command's own words.
    pub fn keep(&self, report: &Report) -> Result<()> {
        self.transcript.as_ref().map_or(Ok(()), |transcript| transcript.keep(report))
    }

    /// The same for the figures of a file that has no report of its own.
    pub fn keep_verified(&self, verified: &Verified) {
        if let Some(transcript) = &self.transcript {
            transcript.keep_verified(verified.clone());
        }
    }

    /// A command's result. A reader that has gone away is no error.
    pub fn print(&self, text: &str) -> Result<()> {
        if let Some(transcript) = &self.transcript {
            transcript.print(text.to_owned());
            return Ok(());
        }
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
    pub fn tell(&self, messages: &Messages) {
        if let Some(transcript) = &self.transcript {
            return transcript.tell(messages.clone());
        }
        if !self.is_quiet {
            for note in &messages.notes {
                self.label("note", AnsiColor::Cyan, note);
            }
        }
        for warning in messages.warnings.iter().chain(&messages.shortfalls) {
            self.warn(warning);
        }
    }

    pub fn warn(&self, warning: &str) {
        if let Some(transcript) = &self.transcript {
            return transcript.warn(warning.to_owned());
        }
        self.label("warning", AnsiColor::Yellow, warning);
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
        if let Some(transcript) = &self.transcript {
            return transcript.begin(stage, steps);
        }
        self.bar.reset();
        self.bar.set_length(steps as u64);
        self.bar.set_message(stage.to_owned());
    }

    fn advance(&self) {
        match &self.transcript {
            Some(transcript) => transcript.advance(),
            None => self.bar.inc(1),
        }
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.clear();
    }
}
