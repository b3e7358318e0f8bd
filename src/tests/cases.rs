//! Runs `tests/cases/passes/*.mlir`, in which single passes are tested with no Rust.
//!
//! `// PASS: NAME...` runs those passes on the file, in order. The lines after it check what they
//! leave: `CHECK:` text comes in order, and `CHECK-NOT:` text is nowhere.

use std::fs;

use super::fixtures::text;
use crate::budget::Budget;
use crate::calibrate::Measurements;
use crate::encode::{self, Subject};
use crate::error::Result;
use crate::ir::{CastDialect, Function, Index};
use crate::model::units::IntegerScope;
use crate::model::{Constants, layers, units};
use crate::options::spec::{Flags, Spec};
use crate::progress::Silent;
use crate::rewrite::{self, Marker};
use crate::solve::{Format, Sharing};
use crate::targets::mlir::lower;
use crate::transform::fold;
use crate::{import, syntax};

fn run_pass(name: &str, function: &mut Function) -> Result<()> {
    let mut units = units::find(function)?;
    units::tag(function, &units);
    let weights = units::identify_weights(&Constants::new(&Index::new(function)), &mut units)?;
    match name {
        "remove-identities" => fold::remove_identities(function),
        "fold" => fold::fold_weights(function, &units, |_| true, Budget::current()),
        "fold-casts" => fold::fold_constant_casts(function),
        "fold-products" => fold::fold_constant_products(function),
        "absorb" => fold::absorb_smoothing(function, &units, |_| Some(Format::weight(8, true, Sharing::Channel))),
        "unroll" => layers::unroll_stacked(function).map(drop),
        "roll" => layers::roll(function).map(drop),
        "dissolve" => layers::dissolve(function, "a test asks for it").map(drop),
        // With the default settings, and the ranges of the stats ops.
        "rewrite" => {
            let settings = Spec::default().resolve(&Flags::default(), &units)?;
            let subject = Subject {
                function,
                units: &units,
                weights: &weights,
                settings: &settings,
                scope: IntegerScope::Units,
                equalized: None,
                recurrence: &Default::default(),
                has_byte_ports: false,
            };
            let recipe = encode::choose(subject, &Measurements::default(), &Silent)?;
            rewrite::apply(function, &units, &recipe, Marker::Casts(CastDialect::Quant))
        }
        _ => lower::tests::run_pass(name, function),
    }
}

#[test]
fn every_case_leaves_what_it_expects() {
    let mut checks = 0;
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/passes")).unwrap() {
        let path = entry.unwrap().path();
        let source = fs::read_to_string(&path).unwrap();
        for script in source.split("// PASS: ").skip(1) {
            let passes = script.lines().next().unwrap();
            let mut model = import::import(syntax::parse(source.as_bytes()).unwrap(), None).unwrap();
            for name in passes.split_whitespace() {
                run_pass(name, &mut model.function).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
            }
            checks += check(&text(&model), script, &format!("{}: {passes}", path.display()));
        }
    }
    assert!(checks > 40, "only {checks} checks were found");
}

fn check(result: &str, script: &str, case: &str) -> usize {
    let (mut rest, mut checks) = (result, 0);
    for line in script.lines() {
        if let Some(wanted) = line.strip_prefix("// CHECK: ") {
            rest = rest.split_once(wanted).unwrap_or_else(|| panic!("{case}: missing `{wanted}` in\n{result}")).1;
        } else if let Some(unwanted) = line.strip_prefix("// CHECK-NOT: ") {
            assert!(!result.contains(unwanted), "{case}: found `{unwanted}` in\n{result}");
        } else {
            continue;
        }
        checks += 1;
    }
    checks
}
