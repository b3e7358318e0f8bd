//! `quantize calibrate` and `quantize merge`.

use std::path::Path;

use super::args::{Calibrate, Merge};
use super::console::Console;
use super::output::{OutputFile, Outputs};
use super::{Status, modules};
use crate::calibrate::Statistics;
use crate::driver;
use crate::error::Result;
use crate::wording::count;

pub fn calibrate(args: &Calibrate, console: &Console) -> Result<Status> {
    let inputs = args.source.files().chain([&args.model, &args.calib]).chain(&args.samples.tokenizer);
    let file = Outputs::new(inputs).claim(&args.output)?;
    let (model, options) = (args.source.options_without_names(console), args.samples.options());
    let (statistics, messages) = modules::with_module(&args.model, |module| {
        driver::calibrate(module, &model, &args.calib, &options, args.shard, console)
    })?;
    console.tell(&messages);
    save(&statistics, file, &args.output, console)
}

pub fn merge(args: &Merge, console: &Console) -> Result<Status> {
    let file = Outputs::new(&args.stats).claim(&args.output)?;
    let (statistics, messages) = driver::merge(&args.stats)?;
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
