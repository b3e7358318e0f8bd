//! The report files of one command.

use super::args::EvaluationArgs;
use super::output::{OutputFile, Outputs};
use crate::error::Result;
use crate::report::Report;
use crate::report::render::Format;

pub struct Reports(Vec<(OutputFile, Format)>);

impl Reports {
    pub fn claim(args: &EvaluationArgs, outputs: &mut Outputs) -> Result<Self> {
        args.report.iter().map(|(path, format)| Ok((outputs.claim(path)?, *format))).collect::<Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn write(&mut self, report: &Report) -> Result<()> {
        self.0.iter_mut().try_for_each(|(file, format)| file.write_bytes(format.render(report)?))
    }

    pub fn finish(self) -> Result<()> {
        self.0.into_iter().try_for_each(|(file, _)| file.finish())
    }
}
