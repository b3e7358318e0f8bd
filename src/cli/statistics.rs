//! `quantize calibrate` and `quantize merge`.

use std::path::Path;

use super::args::{Calibrate, Merge};
use super::console::Console;
use super::output::{OutputFile, OutputKind, Outputs};
use super::{Status, modules};
use crate::calibrate::Statistics;
use crate::error::Result;
use crate::job;
use crate::wording::count;

pub fn calibrate(args: &Calibrate, outputs: &mut Outputs, console: &Console) -> Result<Status> {
    let file = outputs.claim(&args.output, OutputKind::Statistics)?;
    let (model, options) = (args.source.options_without_names(console), args.samples.options());
    let (statistics, messages) = modules::with_module(&args.model, |module| {
        job::calibrate(module, &model, &args.calib, &options, args.shard, console)
    })?;
    console.tell(&messages);
    save(&statistics, file, &args.output, console)
}

pub fn merge(args: &Merge, outputs: &mut Outputs, console: &Console) -> Result<Status> {
    let file = outputs.claim(&args.output, OutputKind::Statistics)?;
    let (statistics, messages) = job::merge(&args.stats)?;
    console.tell(&messages);
    save(&statistics, file, &args.output, console)
}

fn save(statistics: &Statistics, mut file: OutputFile, path: &Path, console: &Console) -> Result<Status> {
    let is_stdout_taken = file.is_stdout();
    file.write_bytes(statistics.encode())?;
    file.finish()?;

    let path = path.display();
    let (tensors, samples) = (count(statistics.tensors.len(), "tensor"), count(statistics.samples as usize, "sample"));
    let next = match statistics.shards.describe_missing() {
        Some(_) => format!("merge {path} OTHER_SHARDS... -o STATS"),
        None => format!("--stats {path} MODEL"),
    };
    console.summary(&format!("Wrote {path}: {tensors} over {samples}\nNext: quantize {next}\n"), is_stdout_taken)?;
    Ok(Status::Done)
}
