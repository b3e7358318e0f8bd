//! The modules of the library use one another in one direction only.

use std::fs;
use std::path::{Path, PathBuf};

/// Each module may use those before it. The crates come first, and Cargo keeps those free of cycles.
const ORDER: [&str; 17] = [
    "solve",
    "model",
    "import",
    "options",
    "data",
    "execute",
    "calibrate",
    "transform",
    "rewrite",
    "encode",
    "refine",
    "report",
    "targets",
    "pipeline",
    "search",
    "job",
    "cli",
];

fn source_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(source_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

/// The code of `module`, file by file. Unit tests are left out, since they may set up their case with any stage.
fn code_of(module: &str) -> Vec<(PathBuf, String)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module);
    let mut files = source_files(&folder);
    files.retain(|path| !path.to_string_lossy().ends_with("tests.rs"));
    let without_tests = |path: PathBuf| {
        let text = fs::read_to_string(&path).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned();
        (path, code)
    };
    files.into_iter().map(without_tests).collect()
}

/// The first segment of each path that starts with `crate::`, also within braces.
fn modules_used_by(code: &str) -> Vec<String> {
    let word_at = |text: &str| {
        text.trim_start().chars().take_while(|&letter| letter.is_alphanumeric() || letter == '_').collect()
    };
    let mut modules = Vec::new();
    for path in code.split("crate::").skip(1) {
        let Some(list) = path.strip_prefix('{') else {
            modules.push(word_at(path));
            continue;
        };
        let mut depth = 0;
        for item in list.split(';').next().unwrap().split(',') {
            modules.extend((depth == 0).then(|| word_at(item)));
            depth = depth + item.matches('{').count() as i32 - item.matches('}').count() as i32;
        }
    }
    modules
}

#[test]
fn no_module_uses_a_later_one() {
    assert_eq!(
        modules_used_by("use crate::{job, data::{a, b}, cli::c}; crate::report::f()"),
        ["job", "data", "cli", "report"]
    );

    let mut faults = Vec::new();
    for (position, module) in ORDER.iter().enumerate() {
        for (path, code) in code_of(module) {
            let mut used = modules_used_by(&code);
            // The crate's root re-exports types of the last modules.
            used.retain(|name| ORDER[position + 1..].contains(&name.as_str()) || name.starts_with(char::is_uppercase));
            faults.extend(used.iter().map(|name| format!("{} uses {name}", path.display())));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn every_module_has_its_place_in_the_order() {
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_name().unwrap().to_str().unwrap();
        assert!(!path.is_dir() || name == "tests" || ORDER.contains(&name), "src/{name} is not in ORDER");
    }
}

#[test]
fn raising_knows_no_target() {
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/targets/raise")).unwrap() {
        let path = file.unwrap().path();
        let source = std::fs::read_to_string(&path).unwrap().to_lowercase();
        assert!(!["targets::", "super::super", "litert"].iter().any(|word| source.contains(word)), "{path:?}");
    }
}

#[test]
fn only_the_targets_know_one_another() {
    let names_of_targets =
        ["xla::", "iree::", "litert::", "neutral::", " Form::", "\"xla\"", "\"iree\"", "\"litert\"", "\"tflite\""];
    // The options spell the forms, and a folder of samples may hold a model's file.
    for module in ORDER.iter().filter(|module| !["targets", "options", "data"].contains(module)) {
        for (path, code) in code_of(module) {
            assert!(
                !names_of_targets.iter().any(|name| code.contains(name)),
                "{} asks which target it is",
                path.display()
            );
        }
    }
}
