//! What the engine refuses, and the operations that the conformance programs leave out.

use crate::support::{Folder, Outcome};

fn run(flags: &str, body: &str) -> Outcome {
    Folder::new().pipe(&format!("run {flags} -"), &format!("func.func @main() {{\n{body}\nreturn\n}}"))
}

#[test]
fn a_constant_mask_may_follow_a_product() {
    let folder = Folder::new();
    folder.write(
        "model.mlir",
        "func.func @main(%x: tensor<1x2xf32>) -> tensor<1x3xf32> {
           %w = stablehlo.constant dense<[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]> : tensor<2x3xf32>
           %mask = stablehlo.constant dense<[[true, true, false]]> : tensor<1x3xi1>
           %low = stablehlo.constant dense<-100.0> : tensor<1x3xf32>
           %y = stablehlo.dot %x, %w : (tensor<1x2xf32>, tensor<2x3xf32>) -> tensor<1x3xf32>
           %z = stablehlo.select %mask, %y, %low : tensor<1x3xi1>, tensor<1x3xf32>
           return %z : tensor<1x3xf32>
         }",
    );
    folder.write_npy("x.npy", &[1, 2], &[1.0f32, 1.0]);
    assert_eq!(folder.result_of("model.mlir", "x.npy"), [5.0, 7.0, -100.0]);
}

#[test]
fn one_error_names_every_operation_that_cannot_run() {
    let body = r#"%a = stablehlo.constant dense<1.0> : tensor<2xf32>
        %b = "stablehlo.collective_permute"(%a) : (tensor<2xf32>) -> tensor<2xf32>
        %c = stablehlo.custom_call @lapack_sgetrf(%b) : (tensor<2xf32>) -> tensor<2xf32>"#;
    run("", body).fails_with(&["`stablehlo.collective_permute` at line 3", "@lapack_sgetrf` at line 4"]);
}

#[test]
fn an_unknown_operation_in_a_region_over_constants_is_refused() {
    let body = "%a = stablehlo.constant dense<[2, 3]> : tensor<2xi32>
        %one = stablehlo.constant dense<1> : tensor<i32>
        %b = stablehlo.reduce(%a init: %one) applies other.multiply across dimensions = [0]
            : (tensor<2xi32>, tensor<i32>) -> tensor<i32>";
    run("", body).fails_with(&["cannot run `other.multiply`"]);
}

#[test]
fn shapes_that_do_not_fit_are_refused_at_their_line() {
    let start = "%a = stablehlo.constant dense<1.0> : tensor<2x3xf32>\n%b = ";
    for (operation, cause) in [
        ("stablehlo.dot %a, %a : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>", "contracted sizes"),
        ("stablehlo.reshape %a : (tensor<2x3xf32>) -> tensor<7xf32>", "numbers of elements"),
        ("stablehlo.transpose %a, dims = [1, 1] : (tensor<2x3xf32>) -> tensor<3x3xf32>", "`permutation`"),
        ("stablehlo.slice %a [0:2, 2:5] : (tensor<2x3xf32>) -> tensor<2x3xf32>", "cannot take 2:5:1"),
    ] {
        run("", &format!("{start}{operation}")).fails_with(&[cause, ":3:"]);
    }
}

#[test]
fn operations_beyond_the_conformance_programs_give_known_values() {
    Folder::new().pipe("run -", include_str!("../programs/operations.mlir")).succeeds();
}
