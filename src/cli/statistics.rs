//! `quantize calibrate` and `quantize merge`.

use std::path::Path;

use super::args::{Calibrate, Merge};
use super::console::Console;
use super::output::{OutputFile, Outputs};
use super::{Status, load};
use crate::calibrate::Statistics;
use crate::error::Result;
use crate::wording::count;

pub fn calibrate(args: &Calibrate, console: &Console) -> Result<Status> {
    let inputs = args.source.files().chain([&args.model, &args.calib]).chain(&args.samples.tokenizer);
    let mut file = Some(Outputs::new(inputs).claim(&args.output)?);
    load::each_module(&args.model, false, console, |_, module| {
        let network = load::network(module, &args.source, console)?;
        let all = load::samples(&args.calib, &network.model, &args.samples, console)?;
        let (first, stride) = args.shard.unwrap_or((0, 1));
        let statistics = network.calibrate(&all.subset((first..all.len()).step_by(stride)), console)?;
        file.take().map_or(Ok(Status::Done), |file| save(&statistics, file, &args.output, stride > 1, console))
    })
}

pub fn merge(args: &Merge, console: &Console) -> Result<Status> {
    let file = Outputs::new(&args.stats).claim(&args.output)?;
    let mut merged = load::statistics(&args.stats[0])?;
    let mut digests = vec![merged.digest()];
    for path in &args.stats[1..] {
        let statistics = load::statistics(path)?;
        if statistics.samples > 0 && digests.contains(&statistics.digest()) {
            console.warn(&format!("{} repeats an earlier file, so its samples count twice", path.display()));
        }
        digests.push(statistics.digest());
        merged.merge(&statistics).map_err(|error| error.in_file(path.display()))?;
    }
    save(&merged, file, &args.output, false, console)
}

fn save(
    statistics: &Statistics,
    mut file: OutputFile,
    path: &Path,
    is_shard: bool,
    console: &Console,
) -> Result<Status> {
    let is_stdout_taken = file.is_stdout();
    file.write_bytes(statistics.encode())?;
    file.finish()?;
    let (tensors, samples, path) =
        (count(statistics.tensors.len(), "tensor"), count(statistics.samples as usize, "sample"), path.display());
    let next =
        if is_shard { format!("merge {path} OTHER_SHARDS... -o STATS") } else { format!("--stats {path} MODEL") };
    console.summary(&format!("Wrote {path}: {tensors} over {samples}\nNext: quantize {next}\n"), is_stdout_taken)?;
    Ok(Status::Done)
}
