//! A model that comes as one file for each entry point, and samples that name theirs.

use std::path::{Path, PathBuf};

use super::modules;
use crate::error::{Result, error};
use crate::ir::Module;
use crate::job::SampleSource;

/// The module in `paths`. Of several files, each gives an entry point the name of its stem.
pub fn read_model(paths: &[PathBuf]) -> Result<Module> {
    if let [only] = paths {
        return modules::with_module(only, Ok);
    }
    let mut model = Module::default();
    for path in paths {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let part = modules::with_module(path, Ok);
        let part = part.map_err(|error| {
            error
                .note("several files are one model's entry points; samples go after --calib, and a command comes first")
        })?;
        model.link(part, &stem).map_err(|error| error.in_file(path.display()))?;
    }
    Ok(model)
}

/// What messages and reports call the model.
pub fn name_of(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(" + ")
}

/// Splits `NAME=PATH`, unless a file has that very name.
pub fn named_path(value: &Path) -> (Option<String>, PathBuf) {
    let parts = value.to_str().filter(|_| !value.exists()).and_then(|text| text.split_once('='));
    match parts.filter(|(name, _)| !name.contains(['/', '\\'])) {
        Some((name, path)) => (Some(name.trim_start_matches('@').to_owned()), path.into()),
        None => (None, value.to_owned()),
    }
}

pub fn paths_in(values: &[PathBuf]) -> Vec<PathBuf> {
    values.iter().map(|value| named_path(value).1).collect()
}

/// The samples that the `values` of a repeated `flag` give.
pub fn sample_source(flag: &str, values: &[PathBuf]) -> Result<Option<SampleSource>> {
    let sets: Vec<_> = values.iter().map(|value| named_path(value)).collect();
    for (number, (name, _)) in sets.iter().enumerate() {
        if sets[..number].iter().any(|(earlier, _)| earlier == name) {
            let whose = name.as_ref().map_or("without a name".into(), |name| format!("for @{name}"));
            return Err(error!("{flag} is given twice {whose}").help(format!(
                "put the samples in one folder, or give each entry point its own with {flag} NAME=PATH"
            )));
        }
    }
    Ok(match &sets[..] {
        [] => None,
        [(None, path)] => Some(SampleSource::Files(path.clone())),
        _ => Some(SampleSource::ByEntry(sets)),
    })
}
