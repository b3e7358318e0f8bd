//! Opens what the flags name: models, specs, samples and statistics.

use std::io::{BufReader, Read};
use std::path::Path;

use super::Status;
use super::args::{EvaluationArgs, ModelArgs, SettingArgs};
use super::console::Console;
use crate::calibrate::Statistics;
use crate::dataset::{self, Dataset, SampleOptions};
use crate::error::{Error, Result, error};
use crate::import::Model;
use crate::ir::{Index, Module};
use crate::pipeline::Network;
use crate::spec::Spec;
use crate::syntax::Source;
use crate::tf_quantizer::{Restated, TfSpec, TfStatistics};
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

/// `module` with the arguments that `--weights` names turned into constants.
pub fn with_weights(mut module: Module, args: &ModelArgs) -> Result<Module> {
    if let Some(path) = &args.weights {
        let entry = module.entry(args.entry.as_deref())?;
        let function = &mut module.functions[entry];
        let weights = dataset::read_weights(path, &dataset::inputs_of(function))?;
        function.bind_arguments(weights.into_iter().map(|(position, tensor)| (position, tensor.into())).collect());
    }
    Ok(module)
}

/// Refuses a model that has nothing to store as integers because its weights are arguments.
pub fn require_weights(network: &Network) -> Result<()> {
    let function = &network.model.function;
    let index = Index::new(function);
    let read = network.units.iter().filter_map(|unit| unit.operands.last());
    let sources: Vec<_> = read
        .map(|operand| index.source(operand.value, |op| op.is_data_movement() || op.stablehlo() == "convert"))
        .collect();
    let inputs = dataset::inputs_of(function);
    let weights: Vec<_> = inputs
        .iter()
        .filter(|input| sources.contains(&function.arguments()[input.position]))
        .map(ToString::to_string)
        .collect();
    if weights.is_empty() || inputs.len() == 1 || network.units.iter().any(|unit| unit.weight().is_some()) {
        return Ok(());
    }
    Err(error!("the model holds no weights, and these arguments look like weights: {}", wording::list(&weights))
        .help("give their values with --weights FILE: an .npz or .safetensors file, keyed by these names"))
}

pub fn network(module: Module, args: &ModelArgs, console: &Console) -> Result<Network> {
    let mut network = Network::new(with_weights(module, args)?, args.entry.as_deref())?;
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

/// A spec of ours, which may be empty, or one of TensorFlow's.
pub enum SpecFile {
    Own(Box<Spec>),
    TensorFlow(Box<TfSpec>),
}

pub fn spec(args: &SettingArgs) -> Result<SpecFile> {
    let Some(path) = &args.spec else { return Ok(SpecFile::Own(Box::default())) };
    match TfSpec::read(path)? {
        Some(spec) => Ok(SpecFile::TensorFlow(spec.into())),
        None => {
            Spec::parse(&dataset::read_text(path)?, &path.display().to_string()).map(|spec| SpecFile::Own(spec.into()))
        }
    }
}

impl SpecFile {
    pub fn for_network(&self, network: &Network, console: &Console) -> Result<Restated> {
        let restated = match self {
            Self::Own(spec) => Restated { spec: (**spec).clone(), ..Restated::default() },
            Self::TensorFlow(spec) => spec.restate(&network.model.function, &network.units)?,
        };
        restated.warnings.iter().for_each(|warning| console.warn(warning));
        Ok(restated)
    }
}

pub fn samples(path: &Path, model: &Model, options: &SampleOptions, console: &Console) -> Result<Dataset> {
    let start = std::fs::File::open(path).ok().filter(|_| path.is_file()).map(|file| file.take(64));
    if start.is_some_and(|start| {
        Statistics::is_encoded(&BufReader::new(start).bytes().map_while(Result::ok).collect::<Vec<_>>())
    }) {
        return Err(error!("this file holds statistics, not samples")
            .in_file(path.display())
            .help("pass it with --stats"));
    }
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

pub enum StatisticsFile {
    Own(Statistics),
    TensorFlow(TfStatistics),
}

/// Our statistics or TensorFlow's.
pub fn any_statistics(path: &Path) -> Result<StatisticsFile> {
    statistics(path).map(StatisticsFile::Own).or_else(|error| {
        std::fs::read(path)
            .ok()
            .and_then(|bytes| TfStatistics::decode(&bytes))
            .map(StatisticsFile::TensorFlow)
            .ok_or(error)
    })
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
