//! Opens what the flags name: models, specs, samples and statistics.

use std::path::Path;

use super::Status;
use super::args::{EvaluationArgs, ModelArgs, SettingArgs};
use super::console::Console;
use crate::calibrate::Statistics;
use crate::dataset::{self, Dataset, SampleOptions};
use crate::error::{Error, Result, error};
use crate::import::Model;
use crate::ir::Module;
use crate::pipeline::Network;
use crate::spec::Spec;
use crate::syntax::Source;
use crate::{units, wording};

/// Hands `work` the module of `path`, or each of its parts with its number. A part that fails is
/// reported, and the others go on.
pub fn each_module(
    path: &Path,
    is_split: bool,
    console: &Console,
    mut work: impl FnMut(usize, Module) -> Result<Status>,
) -> Result<Status> {
    let source = Source::open(path)?;
    let name = source.name().to_owned();
    if !is_split {
        let module = source.parse()?;
        drop(source);
        return work(0, module).map_err(|error| error.in_module(&name));
    }
    let statuses = source.parse_parts().enumerate().map(|(number, part)| {
        part.and_then(|module| work(number, module)).unwrap_or_else(|error| {
            console.error(&error.in_module(&name));
            Status::Failed
        })
    });
    let statuses: Vec<_> = statuses.collect();
    Ok(if statuses.contains(&Status::Failed) {
        Status::Failed
    } else {
        statuses.into_iter().max().unwrap_or(Status::Done)
    })
}

pub fn network(module: Module, args: &ModelArgs, console: &Console) -> Result<Network> {
    let mut network = Network::new(module, args.entry.as_deref())?;
    if let Some(path) = &args.names {
        let named =
            units::name_from_checkpoint(&network.model.function, &mut network.units, &dataset::read_arrays(path)?);
        let weighted = network.units.iter().filter(|unit| unit.weight().is_some()).count();
        if named == 0 {
            return Err(error!("none of the model's weights is in this checkpoint")
                .in_file(path.display())
                .help("pass the checkpoint that the model was exported from"));
        }
        console.notes((named < weighted).then(|| {
            format!("{} holds the weights of {named} of {}", path.display(), wording::count(weighted, "unit"))
        }));
    }
    Ok(network)
}

pub fn spec(args: &SettingArgs) -> Result<Spec> {
    args.spec
        .as_deref()
        .map_or(Ok(Spec::default()), |path| Spec::parse(&dataset::read_text(path)?, &path.display().to_string()))
}

pub fn samples(path: &Path, model: &Model, options: &SampleOptions, console: &Console) -> Result<Dataset> {
    let samples = Dataset::open(path, &dataset::inputs_of(&model.function), options)?;
    console.notes(samples.notes());
    Ok(samples)
}

/// The samples of `--eval`, with their labels.
pub fn evaluation(
    args: &EvaluationArgs,
    model: &Model,
    options: &SampleOptions,
    console: &Console,
) -> Result<Option<Dataset>> {
    let Some(path) = &args.eval else { return Ok(None) };
    let samples = samples(path, model, options, console)?;
    // A sample that does not fit should fail now, not after calibration.
    samples.load(0)?;
    Ok(Some(match &args.labels {
        Some(labels) => samples.with_labels(labels)?,
        None => samples,
    }))
}

pub fn statistics(path: &Path) -> Result<Statistics> {
    let bytes = std::fs::read(path).map_err(|cause| Error::io("read", path, &cause))?;
    let read = match bytes.starts_with(b"PK") {
        true => {
            let mut results = dataset::read_arrays(path)?;
            results
                .sort_by_key(|(name, _)| name.trim_start_matches(|c: char| !c.is_ascii_digit()).parse::<usize>().ok());
            Statistics::from_results(&results.into_iter().map(|(_, tensor)| tensor).collect::<Vec<_>>())
        }
        false => Statistics::decode(&bytes),
    };
    read.map_err(|error| error.in_file(path.display()))
}
