//! The list of targets, and which of them the options ask for.

use std::path::Path;

use super::{Target, gguf, iree, litert, neutral, onnx, vllm, xla};
use crate::error::{Error, Result, error};
use crate::flag::{self, Flag, TARGET};
use crate::ir::Module;
use crate::model::units::marks;
use crate::options::{OutputForm, given_in};
use crate::wording::printable;

/// Those that have a name. Without one, a module is written in a neutral form.
pub static TARGETS: &[&Registration] = &[
    &xla::REGISTRATION,
    &iree::REGISTRATION,
    &litert::REGISTRATION,
    &onnx::REGISTRATION,
    &gguf::REGISTRATION,
    &vllm::REGISTRATION,
    #[cfg(test)]
    &super::weight_list_tests::REGISTRATION,
];

/// These only get a warning from a target that does not take them, since the file is right without them.
const HINTS: [Flag; 2] = [flag::CAST_DIALECT, flag::KEEP_WEIGHTS_PACKED];

pub struct Registration {
    /// The value of `--target`.
    pub name: &'static str,
    pub help: &'static str,
    /// Of its files, the usual one first. One that no other target has implies this target. A folder has none.
    pub extensions: &'static [&'static str],
    /// The fields of [`OutputForm`] that it takes.
    pub options: &'static [Flag<'static>],
    pub new: fn(&OutputForm) -> Result<Box<dyn Target>>,
}

/// The target that `form` names, or else the one that the extension of `output` implies, or a template.
pub fn lookup(form: &OutputForm, output: Option<&Path>) -> Result<&'static Registration> {
    let Some(name) = &form.target else {
        let by_template = || form.gguf_template.as_ref().filter(|_| output.is_none()).map(|_| &gguf::REGISTRATION);
        return Ok(output.and_then(native_to).or_else(by_template).unwrap_or(&neutral::REGISTRATION));
    };
    let Some(target) = TARGETS.iter().find(|target| target.name == name) else {
        let names: Vec<_> = TARGETS.iter().map(|target| target.name).collect();
        return Err(
            error!("invalid value '{}' for {TARGET}: choose one of {}", printable(name), names.join(", ")).of_usage()
        );
    };
    match output.filter(|path| !target.writes(path)).and_then(Path::extension) {
        Some(extension) => {
            Err(error!("{TARGET} does not go with a .{} file", extension.display()).help(target.advice_on_extensions()))
        }
        None => Ok(target),
    }
}

/// The one whose own kind of file `path` is, such as an ONNX model.
pub fn native_to(path: &Path) -> Option<&'static Registration> {
    TARGETS.iter().copied().find(|target| target.is_implied() && target.writes(path))
}

/// The one that `module` was lowered for.
pub fn recorded_in(module: &Module) -> Option<&'static Registration> {
    let name = module.functions.iter().find_map(|function| function.attributes.get(marks::TARGET)?.as_str())?;
    TARGETS.iter().copied().find(|target| target.name == name)
}

impl Registration {
    /// Refuses the options of other targets.
    pub fn open(&self, form: &OutputForm) -> Result<Box<dyn Target>> {
        for keyword in given_in(form) {
            let option = Flag::new(&keyword);
            if option != flag::TARGET && !self.options.contains(&option) && !HINTS.contains(&option) {
                return Err(self.refusal(option, form));
            }
        }
        (self.new)(form)
    }

    pub fn writes_folder(&self) -> bool {
        self.extensions.is_empty()
    }

    /// Whether `path` has one of its extensions. A folder's name may end in anything but that of another target.
    pub fn writes(&self, path: &Path) -> bool {
        if self.writes_folder() {
            return !TARGETS.iter().any(|other| !other.writes_folder() && other.writes(path));
        }
        path.extension().is_some_and(|found| self.extensions.iter().any(|known| found.eq_ignore_ascii_case(known)))
    }

    /// For an output whose name has none of them.
    pub fn advice_on_extensions(&self) -> String {
        let mut extensions: Vec<_> = self.extensions.iter().map(|extension| format!(".{extension}")).collect();
        if self.writes_folder() {
            return format!("{} writes a folder", flag::TARGET.with(self.name));
        }
        if !self.name.is_empty() {
            return format!("{} writes {} files", flag::TARGET.with(self.name), extensions.join(" or "));
        }
        let implied = TARGETS.iter().filter(|target| target.is_implied());
        extensions.extend(implied.map(|target| format!(".{}", target.extensions[0])));
        let last = extensions.pop().unwrap_or_default();
        format!("a module's name ends in {} or {last}", extensions.join(", "))
    }

    /// `name` is that of a weights file as the model's folder sees it. Returns what to do instead.
    pub fn check_weights_name(&self, name: &str) -> Result<(), &'static str> {
        let is_safetensors = name.to_lowercase().ends_with(".safetensors");
        match self.is_implied() {
            false if !is_safetensors => Err("name a .safetensors file"),
            // ONNX Runtime reads no file outside that folder.
            true if is_safetensors || name.starts_with("../") => {
                Err("name a file such as model.onnx.data, in the model's folder")
            }
            _ => Ok(()),
        }
    }

    fn is_implied(&self) -> bool {
        !self.writes_folder() && self.extensions != neutral::REGISTRATION.extensions
    }

    fn refusal(&self, option: Flag, form: &OutputForm) -> Error {
        let takers: Vec<_> = TARGETS.iter().filter(|target| target.options.contains(&option)).collect();
        match takers[..] {
            [only] if only.is_implied() => {
                let extension = only.extensions[0];
                error!("{option} is about a .{extension} file")
                    .help(format!("add {}", flag::OUTPUT.with(&format!("model.{extension}"))))
            }
            [only] => error!("{option} is for {}", flag::TARGET.with(only.name)).help(format!("leave out {option}")),
            _ if form.target.is_some() => {
                error!("{option} does not go with {}", flag::TARGET.with(self.name)).help(format!("leave out {option}"))
            }
            _ => error!("{option} does not go with a .{} file", self.extensions[0])
                .help(format!("leave out {option}, or name a .mlir file")),
        }
    }
}
