//! The report files of one command.

use super::args::EvaluationArgs;
use super::output::{OutputFile, OutputKind, Outputs};
use crate::error::Result;
use crate::report::Report;
use crate::report::render::Format;

pub struct Reports(Vec<(OutputFile, Format)>);

impl Reports {
    pub fn claim(args: &EvaluationArgs, outputs: &mut Outputs) -> Result<Self> {
        let mut files = Vec::new();
        for (path, format) in &args.report {
            files.push((outputs.claim(path, OutputKind::Report)?, *format));
        }
        Ok(Self(files))
    }

    pub fn write(&mut self, report: &Report) -> Result<()> {
        for (file, format) in &mut self.0 {
            file.write_bytes(format.render(report)?)?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        for (file, _) in self.0 {
            file.finish()?;
        }
        Ok(())
    }
}
