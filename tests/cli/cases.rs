//! Runs `tests/cases/*.mlir`. Each file holds its own commands and what they must print.
//!
//! `// RUN: ARGUMENTS` pipes the file through the binary, and `|` pipes on to another run. The
//! lines after it check the result: `CHECK:` text comes in order, `CHECK-NOT:` text is nowhere, and
//! `ERROR:` text is in the message of a run that fails.

use std::fs;

use crate::support::Folder;

#[test]
fn every_case_prints_what_it_expects() {
    let mut checks = 0;
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases")).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            continue;
        }
        let text = fs::read_to_string(&path).unwrap();
        for script in text.split("// RUN: ").skip(1) {
            checks += run(&path.display().to_string(), &text, script);
        }
    }
    assert!(checks > 30, "only {checks} checks were found");
}

fn run(name: &str, module: &str, script: &str) -> usize {
    let (folder, command) = (Folder::new(), script.lines().next().unwrap());
    let mut stages = command.split('|');
    let first = folder.pipe(stages.next().unwrap(), module);
    let outcome = stages.fold(first, |before, arguments| folder.pipe(arguments, &before.succeeds().stdout));
    let context = format!("{name}: {command}\n{}\n{}", outcome.stdout, outcome.stderr);
    let directives: Vec<_> =
        script.lines().filter_map(|line| line.trim().strip_prefix("// ")?.split_once(": ")).collect();
    assert_eq!(outcome.status, Some(directives.iter().any(|(kind, _)| *kind == "ERROR").into()), "{context}");
    let mut rest = &outcome.stdout[..];
    for (kind, text) in &directives {
        match *kind {
            "CHECK" => rest = rest.split_once(text).unwrap_or_else(|| panic!("missing `{text}` in {context}")).1,
            "CHECK-NOT" => assert!(!outcome.stdout.contains(text), "found `{text}` in {context}"),
            "ERROR" => assert!(outcome.stderr.contains(text), "missing `{text}` in {context}"),
            _ => panic!("unknown directive {kind} in {name}"),
        }
    }
    directives.len()
}
