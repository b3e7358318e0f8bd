//! vLLM as a target: a Hugging Face folder in the format of compressed-tensors, with only the schemes of its fast kernels.

mod folder;
mod scheme;
mod shards;
mod template;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

pub use folder::{is_part_of_model, written_earlier};

use super::fixed::{self, FixedGraph};
use super::mlir::quoted;
use super::verify::{Launch, Runtime};
use super::{Constraints, Content, DynamicScales, Lowered, Registration, Target, Written};
use crate::error::{Result, error};
use crate::flag::{self, CHECKPOINT, GROUP_SIZE, PRESET, TARGET_VLLM};
use crate::ir::FloatKind;
use crate::model::units::Unit;
use crate::options::OutputForm;
use crate::options::spec::{Preset, Setting, Settings};
use crate::report::render;
use crate::rewrite::QuantizedModel;
use crate::solve::{Format, ScaleKind, Sharing};
use crate::transform::Network;
use template::Template;

pub static REGISTRATION: Registration = Registration {
    name: "vllm",
    help: "A Hugging Face folder with compressed-tensors weights, for vLLM and Transformers",
    extensions: &[],
    options: &[flag::CHECKPOINT],
    new: |form: &OutputForm| Ok(Box::new(Vllm { checkpoint: form.checkpoint.clone(), template: OnceLock::new() })),
};

/// vLLM needs a GPU, and reads the same files.
static RUNTIME: Runtime = Runtime {
    id: "transformers",
    title: "Transformers",
    launch: Launch::Python {
        packages: &["transformers", "compressed_tensors"],
        distributions: "transformers compressed-tensors",
    },
    compiler_flags: &[],
    takes_one_row: false,
    takes_whole_texts: true,
    holds_floats: true,
    seconds_to_start: 5.0,
    seconds_per_kernel: 0.0,
    seconds_per_megabyte: 0.02,
};

const PRESETS: [Preset; 6] = [Preset::W4, Preset::W8, Preset::W8a8, Preset::Fp8, Preset::Nvfp4, Preset::Mxfp4];

/// Those of the Marlin kernel, which also takes a whole row.
const GROUP_SIZES: [usize; 3] = [32, 64, 128];

struct Vllm {
    checkpoint: Option<PathBuf>,
    template: OnceLock<Template>,
}

impl Target for Vllm {
    fn constraints(&self) -> Constraints {
        Constraints {
            narrows_settings: true,
            has_fixed_graph: true,
            dynamic_scales: DynamicScales::Always,
            ..Constraints::default()
        }
    }

    fn attach(&self, float: &Network) -> Result<Vec<String>> {
        let folder = self.checkpoint.as_ref().ok_or_else(|| {
            error!(
                "{TARGET_VLLM} takes the config, the tokenizer and the names of tensors from the float model's folder"
            )
            .help(format!("name that with {CHECKPOINT}"))
            .of_usage()
        })?;
        let template = Template::open(folder, float)?;
        self.template.get_or_init(|| template);
        Ok(Vec::new())
    }

    fn fixed_graph(&self) -> Option<&FixedGraph> {
        Some(&self.template.get()?.graph)
    }

    fn check_preset(&self, preset: Preset) -> Result<()> {
        if preset == Preset::Float || PRESETS.contains(&preset) {
            return Ok(());
        }
        let names = PRESETS.map(|preset| preset.to_string()).join(", ");
        Err(error!("vLLM has no fast kernel for {preset}").help(format!("give {PRESET} one of {names}")))
    }

    fn check_settings(&self, settings: &Settings) -> Result<()> {
        settings.all().try_for_each(check)
    }

    fn narrow(&self, settings: &mut Settings, _: &[Unit]) -> Vec<String> {
        let Some(template) = self.template.get() else { return Vec::new() };
        template.graph.narrow(settings, |mut setting, units| {
            setting.weights = setting.weights.and_then(|mut weights| {
                weights.format = fitted(weights.format, units, template.floats)?;
                Some(weights)
            });
            setting
        })
    }

    fn write(&self, model: &QuantizedModel, _: Lowered) -> Result<Written> {
        let (files, schemes) =
            self.template.get().ok_or_else(|| fixed::needs_float_model(TARGET_VLLM))?.filled(model)?;
        let counts: Vec<_> = schemes.iter().map(|layers| (layers.scheme.name(), layers.names.len())).collect();
        let summary = vec![format!("Layers in the checkpoint: {}", render::counted(&counts, "none quantized"))];
        let only_for_vllm =
            schemes.iter().find(|layers| layers.has_experts && !layers.scheme.has_experts_in_transformers());
        let unverifiable = only_for_vllm
            .map(|layers| format!("Transformers does not read experts in {} rightly", layers.scheme.name()));
        let warnings =
            Vec::from_iter(unverifiable.iter().map(|cause| format!("{cause}, so load this folder only in vLLM")));
        Ok(Written { summary, warnings, unverifiable, ..Content::Folder(files.into()).into() })
    }

    fn runtime(&self) -> Option<&'static Runtime> {
        Some(&RUNTIME)
    }

    fn compile_command(&self, _: &Content, path: &Path) -> Option<String> {
        Some(format!("Serve it: vllm serve {}", quoted(path)))
    }
}

fn check(setting: &Setting) -> Result<()> {
    let Some(format) = setting.weights.map(|weights| weights.format) else { return Ok(()) };
    let has_own_groups = !format.has_free_scales();
    let refusal = |what: &str, advice: &str| Err(error!("vLLM has no fast kernel for {what}").help(advice));
    match format.sharing {
        _ if format.element.float == Some(FloatKind::F8E5M2) => refusal("e5m2", "use e4m3, as the preset fp8 does"),
        Sharing::Tensor => refusal("one scale for a whole weight", "leave out the granularity"),
        Sharing::Group(_) if setting.activations.is_some() || (format.element.float.is_some() && !has_own_groups) => {
            refusal(&format!("{} in groups", setting.preset()), "leave out the group size and the granularity")
        }
        Sharing::Group(size) if !has_own_groups && !GROUP_SIZES.contains(&size) => {
            refusal(&format!("groups of {size}"), &format!("set {GROUP_SIZE} to 32, 64 or 128"))
        }
        _ if setting.activations.is_some() && !setting.is_dynamic() => {
            Err(error!("a checkpoint for vLLM gets dynamic scales, which lose less and cost it little time")
                .help("leave out what asks for static ones"))
        }
        _ => Ok(()),
    }
}

/// `format` as the kernels take it for the weights of `units`, with scales of the model's `floats`.
fn fitted(mut format: Format, units: &[&Unit], floats: FloatKind) -> Option<Format> {
    let divides = |size: &usize| units.iter().filter_map(|unit| unit.weight()).all(|(_, view)| view.rows() % size == 0);
    if let ScaleKind::Float(kind) = format.scale
        && kind.bits() < 16
    {
        return matches!(format.sharing, Sharing::Group(size) if divides(&size)).then_some(format);
    }
    if let Sharing::Group(asked) = format.sharing {
        let size = GROUP_SIZES.into_iter().rev().filter(|&size| size <= asked).find(divides);
        format.sharing = size.map_or(Sharing::Channel, Sharing::Group);
    }
    // Only the 4-bit kernel of a plain layer takes zero points.
    format.element.symmetric |= format.bits() != 4 || units.iter().any(|unit| unit.experts.is_some());
    format.scale = if floats == FloatKind::F32 { ScaleKind::Solved } else { ScaleKind::Float(floats) };
    Some(format)
}
