//! Hugging Face models, by name or folder. Only Python can export them, so the package's command lends us a function.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::Args;
use serde::Serialize;

use super::console::Console;
use crate::error::{Result, error};
use crate::job::{ModelSource, within_limits};
use crate::options::{Caller, InputFile, Options, given_in, values_in};

/// Takes the command, the model's name, and the user's options as JSON. Gives the model, the options to run it with,
/// and the share of the progress bar that it has filled.
pub type Exporter<'a> = &'a dyn Fn(&str, &Path, &str) -> Result<(ModelSource, Options, f64)>;

#[derive(Args, Serialize)]
#[command(next_help_heading = "Hugging Face models")]
pub struct Export {
    /// The tokens that the cache holds [default: 256]
    #[arg(long, value_name = "N")]
    cache_length: Option<NonZeroUsize>,
    /// The tokens that one call of `prefill` takes [default: 32]
    #[arg(long, value_name = "N")]
    prompt_length: Option<NonZeroUsize>,
    /// The tokens that one call of `score` takes [default: those of the cache, up to 512]
    #[arg(long, value_name = "N")]
    window_length: Option<NonZeroUsize>,
    /// How much text the model writes itself, to be calibrated on [default: by its width]
    #[arg(long, value_name = "N")]
    sampled_tokens: Option<usize>,
}

impl Export {
    /// Those that another command needs for the same export, each after a space.
    pub fn length_flags(&self) -> String {
        let lengths = [("cache", self.cache_length), ("prompt", self.prompt_length), ("window", self.window_length)];
        lengths.into_iter().filter_map(|(name, length)| Some(format!(" --{name}-length {}", length?))).collect()
    }
}

/// What a command needs to open its model.
#[derive(Clone, Copy)]
pub struct Opener<'a> {
    pub exporter: Option<Exporter<'a>>,
    pub console: &'a Console,
}

impl Opener<'_> {
    /// The model that `files` stand for, and the options that go with it.
    pub fn open(
        self,
        command: &str,
        files: &[PathBuf],
        export: &Export,
        options: Options,
    ) -> Result<(ModelSource, Options)> {
        let Some(name) = hugging_face_name(files) else {
            if let Some(keyword) = given_in(export).first() {
                let error = error!(
                    "--{} applies only to a Hugging Face model, by its name or folder",
                    keyword.replace('_', "-")
                );
                return Err(error.of_usage());
            }
            return Ok((ModelSource::Files(files.iter().cloned().map(InputFile::from).collect()), options));
        };
        let exporter = self.exporter.ok_or_else(|| {
            error!(
                "{} is no model file, and a Hugging Face model needs the command of the Python package",
                name.display()
            )
            .help("install that with `pip install \".[transformers]\"` in a checkout, and run `python -m quantize`")
        })?;
        // Python would name the options by their keywords.
        within_limits(&options, || options.check_target())?;
        let mut keywords = values_in(&options);
        keywords.extend(values_in(export));
        keywords.insert("quiet".into(), self.console.is_quiet.into());
        let (model, exported, share) = exporter(command, name, &serde_json::Value::from(keywords).to_string())?;
        self.console.start_at(share);
        let Caller { kept_files, implied, .. } = exported.caller.clone();
        let caller = Caller { kept_files, implied, ..options.caller };
        Ok((model, Options { caller, output: options.output, ..exported }))
    }
}

/// A folder with a config, or what looks like `owner/model` and is no path.
pub fn hugging_face_name(files: &[PathBuf]) -> Option<&Path> {
    let [name] = files else { return None };
    if name.exists() {
        return name.join("config.json").is_file().then_some(name);
    }
    let is_word = |part: &str| part.starts_with(char::is_alphanumeric);
    let parts: Vec<_> = name.to_str()?.split('/').collect();
    // The dots in a name are those of numbers.
    let has_extension = name
        .extension()
        .and_then(|ending| ending.to_str())
        .is_some_and(|ending| ending.chars().all(char::is_alphabetic));
    (parts.len() <= 2 && parts.into_iter().all(is_word) && !has_extension).then_some(name)
}
