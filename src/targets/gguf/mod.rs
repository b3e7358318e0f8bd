//! llama.cpp as a target: a GGUF file whose weights are solved on the grids of its own block types.

mod binding;
mod container;
mod metadata;
mod perplexity;
mod reading;
mod smoothed;
mod template;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

#[cfg(fuzzing)]
pub use reading::exercise;
pub use reading::{ReadModel, read_model};

use super::fixed::{self, FixedGraph, title_of};
use super::mlir::quoted;
use super::verify::{Launch, Runtime};
use super::{Constraints, Content, Lowered, Registration, Target, Written};
use crate::error::{Result, error};
use crate::flag::{self, GGUF_TEMPLATE, PRESET, TARGET_LLAMA_CPP};
use crate::ir::BlockType;
use crate::model::units::Unit;
use crate::options::OutputForm;
use crate::options::spec::{Preset, Setting, Settings};
use crate::report::render;
use crate::rewrite::QuantizedModel;
use crate::solve::{Format, Sharing};
use crate::transform::Network;
use crate::wording::list;
use container::GgufFile;
use template::Template;

pub static REGISTRATION: Registration = Registration {
    name: "llama.cpp",
    help: "A .gguf file for llama.cpp and Ollama; -o FILE.gguf implies it",
    extensions: &["gguf"],
    options: &[flag::GGUF_TEMPLATE],
    new: |form: &OutputForm| Ok(Box::new(LlamaCpp { path: form.gguf_template.clone(), template: OnceLock::new() })),
};

pub static RUNTIME: Runtime = Runtime {
    id: "llama.cpp",
    title: "llama.cpp",
    launch: Launch::Program { name: "llama-perplexity", run: perplexity::run },
    compiler_flags: &[],
    takes_one_row: false,
    takes_whole_texts: true,
    holds_floats: false,
    seconds_to_start: 1.0,
    seconds_per_kernel: 0.0,
    seconds_per_megabyte: 0.02,
};

/// Those that a search for a size chooses among, with the time that llama.cpp takes for a weight as it decodes, over
/// that of Q4_K. docs/gguf.md says how they were measured.
const TYPES: [(Preset, f64); 10] = [
    (Preset::Q2K, 0.78),
    (Preset::Q3K, 1.5),
    (Preset::Q4K, 1.0),
    (Preset::Iq4Xs, 1.74),
    (Preset::Iq4Nl, 1.06),
    (Preset::Q4_0, 0.97),
    (Preset::Q5K, 1.78),
    (Preset::Q5_0, 1.83),
    (Preset::Q6K, 1.74),
    (Preset::Q8_0, 2.06),
];

struct LlamaCpp {
    /// Of the template.
    path: Option<PathBuf>,
    template: OnceLock<Template>,
}

impl LlamaCpp {
    fn path(&self) -> Result<&Path> {
        self.path.as_deref().ok_or_else(|| {
            error!("a .gguf file takes its metadata and its tokenizer from {GGUF_TEMPLATE}")
                .help(
                    "make that with llama.cpp: `convert_hf_to_gguf.py MODEL --outtype bf16 --outfile model-BF16.gguf`",
                )
                .of_usage()
        })
    }

    fn template(&self) -> Result<&Template> {
        self.template.get().ok_or_else(|| fixed::needs_float_model(TARGET_LLAMA_CPP))
    }
}

impl Target for LlamaCpp {
    fn constraints(&self) -> Constraints {
        Constraints {
            narrows_settings: true,
            has_fixed_graph: true,
            stores_blocks: true,
            usual_preset: Some(Preset::Q4K),
            ..Constraints::default()
        }
    }

    fn check_template(&self) -> Result<()> {
        GgufFile::open(self.path()?).map(drop)
    }

    fn attach(&self, float: &Network) -> Result<Vec<String>> {
        let template = Template::open(self.path()?, float)?;
        let template = self.template.get_or_init(|| template);
        let unmatched: Vec<_> = template.unmatched().map(|tensor| &tensor.name).collect();
        let warning = format!(
            "{}: not found among the model's weights, and so kept in the template's type; \
             the figures leave that out, and no input of its width is smoothed",
            list(&unmatched)
        );
        Ok(Vec::from_iter((!unmatched.is_empty()).then_some(warning)))
    }

    fn fixed_graph(&self) -> Option<&FixedGraph> {
        Some(&self.template.get()?.graph)
    }

    fn check_preset(&self, preset: Preset) -> Result<()> {
        let is_width = preset == Preset::from_bits(preset.bits().0, None);
        if is_width || preset == Preset::Mxfp4 || TYPES.iter().any(|&(known, _)| known == preset) {
            return Ok(());
        }
        let names: Vec<_> = TYPES.iter().map(|(known, _)| known.to_string()).collect();
        Err(error!("a GGUF file is not written in {preset}").help(format!(
            "give {PRESET} one of {} and mxfp4; llama.cpp rounds activations by itself",
            names.join(", ")
        )))
    }

    fn check_settings(&self, settings: &Settings) -> Result<()> {
        if settings.all().any(|setting| setting.activations.is_some()) {
            return Err(error!("a GGUF file holds only weights, and llama.cpp rounds activations by itself")
                .help(format!("leave out {}, and `activations` in a spec", flag::ACTIVATIONS)));
        }
        // A width's own groups give way to those of its type, but none that were asked for can.
        let has_other_groups = |format: Format| {
            let usual = if format.bits() == 8 { Sharing::Channel } else { Sharing::Group(32) };
            format.block_type().is_none() && format.sharing != usual
        };
        if settings.all().filter_map(|setting| setting.weights).any(|weights| has_other_groups(weights.format)) {
            return Err(error!("each type of a GGUF file has its own groups")
                .help("leave out the group size and the granularity"));
        }
        Ok(())
    }

    fn narrow(&self, settings: &mut Settings, _: &[Unit]) -> Vec<String> {
        let Some(graph) = self.fixed_graph() else { return Vec::new() };
        let asked = settings.clone();
        let mut notes = graph.narrow(settings, in_whole_blocks);
        let has_fallen_back = |unit: &&Unit| {
            let wanted = in_whole_blocks(asked.units[unit.id], &[]).block_type();
            let is_uneven = |kind: BlockType| unit.weight().is_some_and(|(_, view)| view.rows() % kind.weights() != 0);
            wanted.is_some_and(is_uneven) && !settings.units[unit.id].is_float() && unit.scope().is_empty()
        };
        let uneven: Vec<_> = graph.network.units.iter().filter(has_fallen_back).map(title_of).collect();
        if !uneven.is_empty() {
            notes.push(format!("{}: in a type with blocks of 32, since the rows are no multiple of 256", list(uneven)));
        }
        notes
    }

    fn presets_for_a_size(&self) -> Option<Vec<Preset>> {
        Some(TYPES.map(|(preset, _)| preset).into())
    }

    fn time_per_weight(&self, format: Format) -> f64 {
        let preset = format.block_type().map(Preset::of_blocks);
        TYPES.iter().find(|&&(known, _)| Some(known) == preset).map_or(1.0, |&(_, time)| time)
    }

    /// It is read back from the file's own tensors, so the report would show a fault in them.
    fn lower(&self, model: &QuantizedModel) -> Result<Lowered> {
        let template = self.template()?;
        Ok(Lowered { model: template.as_it_runs(&template.filled(model)?)?, notes: Vec::new() })
    }

    fn write(&self, model: &QuantizedModel, _: Lowered) -> Result<Written> {
        let file = self.template()?.filled(model)?;
        let mut counts = BTreeMap::new();
        for tensor in file.tensors.iter().filter(|tensor| tensor.sizes.len() > 1) {
            *counts.entry(tensor.type_name().to_owned()).or_insert(0) += 1;
        }
        let summary = vec![format!("Matrices in the file: {}", render::counted(&Vec::from_iter(counts), "none"))];
        Ok(Written { summary, ..Content::Pieces(file.pieces()?.into()).into() })
    }

    fn runtime(&self) -> Option<&'static Runtime> {
        Some(&RUNTIME)
    }

    fn compile_command(&self, _: &Content, path: &Path) -> Option<String> {
        Some(format!("Chat with it: llama-cli -m {}", quoted(path)))
    }
}

/// `setting` in a type whose blocks divide the rows of the `units`, or float if none does.
fn in_whole_blocks(mut setting: Setting, units: &[&Unit]) -> Setting {
    let divides = |kind: &BlockType| {
        units.iter().filter_map(|unit| unit.weight()).all(|(_, view)| view.rows() % kind.weights() == 0)
    };
    setting.weights = setting.weights.and_then(|mut weights| {
        let (usual, short) = match (weights.format.bits(), weights.format.element.float) {
            (2, _) => (BlockType::Q2K, BlockType::Iq4Nl),
            (3, _) => (BlockType::Q3K, BlockType::Iq4Nl),
            (4, None) => (BlockType::Q4K, BlockType::Iq4Nl),
            (4, Some(_)) => (BlockType::Mxfp4, BlockType::Mxfp4),
            (5, _) => (BlockType::Q5K, BlockType::Q5_0),
            (6, _) => (BlockType::Q6K, BlockType::Q8_0),
            _ => (BlockType::Q8_0, BlockType::Q8_0),
        };
        let asked = weights.format.block_type().unwrap_or(usual);
        weights.format = Format::in_blocks([asked, short].into_iter().find(divides)?);
        Some(weights)
    });
    setting
}
