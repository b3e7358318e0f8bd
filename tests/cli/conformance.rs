//! StableHLO's self-checking programs, under `quantize run`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::support::Folder;

/// Programs that drive the reference interpreter itself, and the operation that is refused in each.
const REFUSED: [(&str, &str); 9] = [
    ("all_gather", "interpreter.run_parallel"),
    ("all_reduce", "interpreter.run_parallel"),
    ("collective_broadcast", "interpreter.run_parallel"),
    ("collective_permute", "interpreter.run_parallel"),
    ("infeed", "interpreter.run_parallel"),
    ("printing", "interpreter.run_parallel"),
    ("reduce_scatter", "interpreter.run_parallel"),
    ("send_recv", "interpreter.run_parallel"),
    ("probe", "check.expect_serialized_eq"),
];

#[test]
#[ignore = "needs QUANTIZE_SHARED"]
fn every_program_that_upstream_enables_passes() {
    let (shared, folder) = (PathBuf::from(std::env::var_os("QUANTIZE_SHARED").unwrap()), Folder::new());
    let archive = shared.join("conformance/stablehlo-tests.tar.xz");
    assert!(Command::new("tar").arg("-xf").arg(archive).arg("-C").arg(folder.path("")).status().unwrap().success());
    let (mut passed, mut failures) = (0, Vec::new());
    for suite in ["testdata", "quantized", "interpret"] {
        for entry in fs::read_dir(folder.path(suite)).unwrap() {
            let name = format!("{suite}/{}", entry.unwrap().file_name().display());
            // The one program with arguments gets them from upstream's command line.
            if folder.read(&name).starts_with("// RUN-DISABLED") || name == "interpret/api_input_arguments.mlir" {
                continue;
            }
            let outcome = folder.quantize(&format!("run --threads 1 {name}"));
            match REFUSED.iter().find(|(stem, _)| name == format!("interpret/{stem}.mlir")) {
                Some((_, operation)) => drop(outcome.fails_with(&["cannot run", operation])),
                None if outcome.status == Some(0) => passed += 1,
                None => failures.push(format!("{name}: {}", outcome.stderr)),
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(passed >= 1640, "only {passed} programs ran");
}

#[test]
fn each_kind_of_check_can_fail() {
    let checks = [
        ("check.expect_eq %a, %b : !pair", "1.0", "1.0000001"),
        ("check.expect_eq_const %b, dense<[5.0, 1.0]> : tensor<2xf32>", "1.0", "0x7FC00000"),
        ("check.expect_almost_eq %a, %b : !pair", "1.00009", "1.0002"),
        ("check.expect_almost_eq_const %b, dense<[5.0, 1.0]> : tensor<2xf32>", "1.00009", "0x7F800000"),
        ("check.expect_close %a, %b, max_ulp_difference = 2 : !pair, !pair", "0x3F800002", "0x3F800003"),
        ("stablehlo.custom_call @check.expect_eq(%a, %b) : (!pair, !pair) -> ()", "1.0", "-1.0"),
        ("stablehlo.custom_call @check.expect_close(%a, %b) : (!pair, !pair) -> ()", "0x3F800003", "0x3F800004"),
        ("stablehlo.custom_call @check.expect_almost_eq(%a, %b) : (!pair, !pair) -> ()", "1.0009", "1.002"),
        ("%c = stablehlo.custom_call @check.eq(%a, %b) : (!pair, !pair) -> tensor<i1>", "1.00009", "1.0002"),
    ];
    let folder = Folder::new();
    for (check, near, far) in checks {
        let run = |number: &str| {
            let program = format!(
                "!pair = tensor<2xf32>
                func.func @main() {{
                  %a = stablehlo.constant dense<[5.0, 1.0]> : !pair
                  %b = stablehlo.constant dense<[5.0, {number}]> : !pair
                  {check}
                  return
                }}"
            );
            folder.pipe("run -", &program)
        };
        run(near).succeeds();
        run(far).fails_with(&["failed on 1 of 2 elements: element 1", ":5:"]);
    }
}
