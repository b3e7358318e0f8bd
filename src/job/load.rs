//! Opens what comes with a model: its weights, its layer names, a spec and statistics.

use super::Messages;
use crate::budget::Budget;
use crate::calibrate::{self, Statistics};
use crate::data::{self, Checkpoint};
use crate::error::{Error, Result, error};
use crate::flag::{self, WEIGHTS};
use crate::import;
use crate::ir::{Function, Index, Module, Operation};
use crate::model::{Model, distinct_weight_bytes, inputs_of, units, weight_bytes};
use crate::options::spec::{Settings, Spec};
use crate::options::{InputFile, ModelOptions, Options};
use crate::targets::tensorflow::{Restated, TfSpec, TfStatistics};
use crate::transform::{Loops, Network};
use crate::wording::{count, list};

impl ModelOptions {
    /// `module` with the entry's arguments that are weights turned into constants.
    pub(super) fn with_weights(&self, mut module: Module, messages: &mut Messages) -> Result<Module> {
        messages.uses(&[flag::ENTRY, flag::WEIGHTS]);
        if let Some(mut checkpoint) = self.checkpoint()? {
            let entry = module.entry(self.entry.as_deref())?;
            bind_weights(&mut module.functions[entry], &mut checkpoint)?;
        }
        Ok(module)
    }

    fn checkpoint(&self) -> Result<Option<Checkpoint>> {
        self.weights.as_ref().map(|path| Checkpoint::open(path, Budget::current())).transpose()
    }

    /// Every public function, unless `entry` names one.
    pub(super) fn model(&self, module: Module, messages: &mut Messages) -> Result<Model> {
        self.import(self.with_all_weights(module, |_, _| ())?.0, messages)
    }

    fn import(&self, module: Module, messages: &mut Messages) -> Result<Model> {
        messages.uses(&[flag::ENTRY, flag::WEIGHTS]);
        match self.entry.as_deref() {
            None => import::import_all(module, &mut messages.notes),
            entry => import::import(module, entry),
        }
    }

    /// `look` sees the module as a command for its first entry point alone would have it. Also returns the checkpoint.
    fn with_all_weights<T>(
        &self,
        mut module: Module,
        look: impl FnOnce(&Module, usize) -> T,
    ) -> Result<(Module, T, Option<Checkpoint>)> {
        let entries = module.public_entries(self.entry.as_deref())?;
        let Some(mut checkpoint) = self.checkpoint()? else {
            let seen = look(&module, entries[0]);
            return Ok((module, seen, None));
        };
        // An entry point that takes no weight from the checkpoint stays as it is, provided that another takes some.
        let mut named = Vec::new();
        for &entry in &entries {
            if checkpoint.names_any(&inputs_of(&module.functions[entry]))? {
                named.push(entry);
            }
        }
        if named.is_empty() || named[0] == entries[0] {
            bind_weights(&mut module.functions[entries[0]], &mut checkpoint)?;
        }
        let seen = look(&module, entries[0]);
        for entry in named.into_iter().filter(|&entry| entry != entries[0]) {
            bind_weights(&mut module.functions[entry], &mut checkpoint)?;
        }
        Ok((module, seen, Some(checkpoint)))
    }

    /// Of one entry point.
    pub(super) fn network(&self, module: Module, messages: &mut Messages) -> Result<Network> {
        self.named(Network::new(self.with_weights(module, messages)?, self.entry.as_deref())?, messages)
    }

    /// Of every public function, unless `entry` names one.
    pub(super) fn whole_network(&self, module: Module, loops: Loops, messages: &mut Messages) -> Result<Network> {
        let (module, fingerprint, checkpoint) = self.with_all_weights(module, calibrate::fingerprint)?;
        let (mut weight_bytes, as_read) = (weight_bytes(&module), module.clone());
        let model = self.import(module, messages)?;
        if model.is_joined() {
            weight_bytes = distinct_weight_bytes(&as_read);
        }
        drop(as_read);
        // The size is the model's, whether or not the memory budget has had its checkpoint mapped.
        weight_bytes += checkpoint.as_ref().map_or(0, Checkpoint::bytes_not_widened);
        let bound = checkpoint.map(Checkpoint::into_loaded).unwrap_or_default();
        let mut network = Network::of(model, fingerprint, weight_bytes, loops)?;
        units::trace_bound_weights(&mut network.model.function, &network.units, &bound);
        self.named(network, messages)
    }

    /// For a job that neither shows layers nor selects them.
    pub(super) fn unnamed(&self) -> Self {
        Self { names: None, ..self.clone() }
    }

    fn named(&self, mut network: Network, messages: &mut Messages) -> Result<Network> {
        if let Some(path) = &self.names {
            messages.uses(&[flag::NAMES]);
            name_layers(&mut network, path, messages)?;
        }
        Ok(network)
    }
}

fn bind_weights(function: &mut Function, checkpoint: &mut Checkpoint) -> Result<()> {
    let weights = checkpoint.weights_for(&inputs_of(function))?;
    function.bind_arguments(weights.into_iter().map(|(position, tensor)| (position, tensor.into())).collect());
    Ok(())
}

fn name_layers(network: &mut Network, checkpoint: &InputFile, messages: &mut Messages) -> Result<()> {
    let arrays = data::read_arrays(checkpoint)?;
    let named = units::name_from_checkpoint(&mut network.model.function, &mut network.units, &arrays);
    if named == 0 {
        return Err(error!("none of the model's weights is in this checkpoint")
            .in_file(checkpoint)
            .help("pass the checkpoint that the model was exported from"));
    }
    let weighted = network.units.iter().filter(|unit| unit.weight().is_some()).count();
    if named < weighted {
        messages.notes.push(format!("{} holds the weights of {named} of {}", checkpoint, count(weighted, "unit")));
    }
    Ok(())
}

/// Refuses a model that has nothing to store as integers because its weights are arguments.
pub(super) fn require_weights(network: &Network) -> Result<()> {
    let function = &network.model.entry_function(0);
    let inputs = inputs_of(function);
    if inputs.len() == 1 || network.units.iter().any(|unit| unit.weight().is_some()) {
        return Ok(());
    }
    let index = Index::new(function);
    let passes_weights = |op: &Operation| op.is_data_movement() || op.stablehlo() == "convert";
    let right_operands = network.units.iter().filter_map(|unit| unit.operands.last());
    let sources: Vec<_> = right_operands.map(|operand| index.source(operand.value, passes_weights)).collect();
    let weights: Vec<_> =
        inputs.iter().filter(|input| sources.contains(&function.arguments()[input.position])).collect();
    if weights.is_empty() {
        return Ok(());
    }
    Err(error!("the model holds no weights, and these arguments look like weights: {}", list(weights))
        .help(format!("give their values with {WEIGHTS} FILE: an .npz or .safetensors file, keyed by these names")))
}

pub enum SpecFile {
    Own(Box<Spec>),
    TensorFlow(Box<TfSpec>),
}

impl SpecFile {
    pub fn of(options: &Options) -> Result<Option<Self>> {
        let Some(file) = &options.precision.spec else { return Ok(None) };
        if let Some(spec) = file.on_disk().map(TfSpec::read).transpose()?.flatten() {
            return Ok(Some(Self::TensorFlow(spec.into())));
        }
        Ok(Some(Self::Own(Spec::parse(&data::read_text(file)?, &file.to_string())?.into())))
    }

    /// What `file` asks for on `network`, as a spec of our own. Without a file, that is the empty one.
    pub fn restate(file: Option<&Self>, network: &Network, messages: &mut Messages) -> Result<Restated> {
        messages.uses(&[flag::SPEC]);
        match file {
            None => Ok(Restated::default()),
            Some(Self::Own(spec)) => Ok(Restated { spec: (**spec).clone(), samples: None }),
            Some(Self::TensorFlow(spec)) => {
                spec.restate(&network.model.function, &network.units, &mut messages.warnings)
            }
        }
    }
}

pub struct StatisticsFile {
    name: String,
    pub(super) content: AnyStatistics,
}

pub(super) enum AnyStatistics {
    Own(Statistics),
    TensorFlow(TfStatistics),
}

impl StatisticsFile {
    /// True if it tells the layers of a loop apart. Version 1 of our format does not, nor does TensorFlow's.
    pub(super) fn has_layers(&self) -> bool {
        let AnyStatistics::Own(statistics) = &self.content else { return false };
        statistics.tensors.keys().any(|name| name.contains(units::TRIP_SEPARATOR))
    }

    /// Our statistics or TensorFlow's.
    pub fn read(file: &InputFile) -> Result<Self> {
        let content = match read_statistics(file) {
            Ok(statistics) => AnyStatistics::Own(statistics),
            Err(error) => {
                let theirs = file.read().ok().and_then(|bytes| TfStatistics::decode(&bytes));
                AnyStatistics::TensorFlow(theirs.ok_or(error)?)
            }
        };
        Ok(Self { name: file.to_string(), content })
    }

    /// Our own statistics go to the pipeline. TensorFlow's become stats ops in `network`.
    pub fn for_network(
        self,
        network: &mut Network,
        settings: &Settings,
        messages: &mut Messages,
    ) -> Result<Option<Statistics>> {
        let name = self.name;
        match self.content {
            AnyStatistics::Own(statistics) if !statistics.fingerprint.matches(network.fingerprint) => {
                Err(Statistics::of_another_model().in_file(name))
            }
            AnyStatistics::Own(statistics) => {
                if let Some(missing) = statistics.shards.describe_missing() {
                    messages.warnings.push(format!("{name} lacks {missing}, so its ranges may be too narrow"));
                }
                Ok(Some(statistics))
            }
            AnyStatistics::TensorFlow(map) => {
                map.apply(network, settings).map_err(|error| error.in_file(name))?;
                if settings.has_static() {
                    messages.uses(&[flag::STATS, flag::METHOD]);
                }
                Ok(None)
            }
        }
    }
}

/// A statistics file of ours, or an .npz file with the results of an instrumented module.
pub fn read_statistics(file: &InputFile) -> Result<Statistics> {
    let (bytes, in_file) = (file.read()?, |error: Error| error.in_file(file));
    if !bytes.starts_with(b"PK") {
        return Statistics::decode(&bytes).map_err(in_file);
    }
    let number_in = |name: &str| name.trim_start_matches(|letter: char| !letter.is_ascii_digit()).parse::<usize>().ok();
    let mut results = data::read_arrays(file)?;
    results.sort_by_key(|(name, _)| number_in(name));
    Statistics::from_results(&results.into_iter().map(|(_, tensor)| tensor).collect::<Vec<_>>()).map_err(in_file)
}
