//! The operations that MLIR's releases have, and their properties, which bytecode stores without
//! names. `tools/operation_table.py` writes the table.

use std::collections::HashMap;
use std::sync::LazyLock;

use quantize_base::error::Error;

/// The properties that one release gave an operation, in the order of their encoding.
pub struct Layout {
    pub properties: Vec<Property>,
    /// The names of the lists that follow, which split the operands or results into groups.
    pub segments: Vec<&'static str>,
}

pub struct Property {
    pub name: &'static str,
    pub is_optional: bool,
}

#[derive(Default)]
struct Table {
    versions: HashMap<&'static str, &'static str>,
    layouts: HashMap<&'static str, Vec<Layout>>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| Table::parse(include_str!("operations.txt")));

impl Table {
    fn parse(text: &'static str) -> Self {
        let mut table = Self::default();
        for row in text.lines() {
            match row.split(' ').collect::<Vec<_>>()[..] {
                [] | ["#", ..] => {}
                ["version", project, version] => _ = table.versions.insert(project, version),
                [name, ref words @ ..] => table.layouts.entry(name).or_default().push(Layout::from_words(words)),
            }
        }
        table
    }
}

impl Layout {
    fn from_words(words: &[&'static str]) -> Self {
        let mut layout = Self { properties: Vec::new(), segments: Vec::new() };
        for word in words {
            if let Some(name) = word.strip_suffix("[]") {
                layout.segments.push(name);
            } else {
                layout.properties.push(Property { name: word.trim_end_matches('?'), is_optional: word.ends_with('?') });
            }
        }
        layout
    }
}

/// Each layout that the operation `name` has had; none if it is not known.
pub fn layouts_of(name: &str) -> &'static [Layout] {
    TABLE.layouts.get(name).map_or(&[], Vec::as_slice)
}

/// Whether `name` claims to be of StableHLO or CHLO, but no known release has it.
pub fn is_from_unknown_release(name: &str) -> bool {
    matches!(name.split_once('.'), Some(("stablehlo" | "chlo" | "vhlo", _))) && layouts_of(name).is_empty()
}

/// The newest known release of `StableHLO` or of `MLIR`, such as `1.27.4`.
fn newest_version(project: &str) -> &'static str {
    TABLE.versions[project]
}

/// Whether `producer`, such as `StableHLO_v1.30.0` or `MLIR25.0.0git`, is newer than the table.
pub fn is_newer(producer: &str) -> bool {
    let numbers = |version: &str| -> Vec<u32> {
        version.split(|letter: char| !letter.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect()
    };
    ["StableHLO", "MLIR"].into_iter().any(|project| {
        producer.strip_prefix(project).is_some_and(|version| numbers(version) > numbers(newest_version(project)))
    })
}

/// Adds our newest versions to an error about a module that is newer still, and the way out.
pub fn advise_downgrade(error: Error) -> Error {
    let (stablehlo, mlir) = (newest_version("StableHLO"), newest_version("MLIR"));
    error.note(format!("this build knows StableHLO up to {stablehlo}, and MLIR up to {mlir}")).help(format!(
        "update quantize; or export with `jax.export`, which avoids the newest operations, and save \
         `jaxlib.mlir.dialects.stablehlo.serialize_portable_artifact_str(exported.mlir_module(), \"{stablehlo}\")`"
    ))
}
