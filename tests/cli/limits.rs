//! Past each limit of `docs/limits.md`, the refusal is clear and needs little memory.
#![cfg(target_os = "linux")]

use std::io::{Cursor, Write};

use crate::support::{Folder, Outcome};

/// With 2 GB of address space, and little processor time.
fn confined(folder: &Folder, arguments: &str) -> Outcome {
    folder.in_shell("ulimit -v 2000000; ulimit -t 20", &format!("{arguments} --threads 2"))
}

fn run(module: &str, flags: &str) -> Outcome {
    let folder = Folder::new();
    folder.write("model.mlir", module);
    confined(&folder, &format!("run model.mlir {flags}"))
}

fn main_with(body: &str) -> String {
    format!("func.func @main() {{\n{body}\nreturn\n}}")
}

#[test]
fn a_huge_splat_is_refused_by_every_command() {
    let folder = Folder::new();
    folder.write(
        "model.mlir",
        "func.func @main(%x: tensor<1x1000000xf32>) -> tensor<1x1000000xf32> {
        %w = stablehlo.constant dense<1.0> : tensor<1000000x1000000xf32>
        %y = stablehlo.dot %x, %w : (tensor<1x1000000xf32>, tensor<1000000x1000000xf32>) -> tensor<1x1000000xf32>
        return %y : tensor<1x1000000xf32> }",
    );
    for (command, place) in [("run model.mlir --bench 1", "model.mlir:2"), ("--preset w8 model.mlir", "model.mlir:3")] {
        confined(&folder, command).fails_with(&["past the limit", "--max-elements", place]);
    }
    folder.write("model.mlir", folder.read("model.mlir").replace("1000000", "40000"));
    confined(&folder, "--preset w8 model.mlir").fails_with(&["more memory than there is"]);
}

#[test]
fn an_endless_loop_meets_a_limit_that_a_flag_moves() {
    let endless = main_with(
        "%go = stablehlo.constant dense<true> : tensor<i1>
        %end = stablehlo.while(%flag = %go) : tensor<i1>
          cond { stablehlo.return %flag : tensor<i1> } do { stablehlo.return %flag : tensor<i1> }
        check.expect_eq %end, %go : tensor<i1>",
    );
    run(&endless, "").fails_with(&["has not ended after 250000 trips", "--max-loop-trips"]);
    run(&endless, "--max-loop-trips 7").fails_with(&["after 7 trips"]);
}

#[test]
fn deep_nesting_is_refused() {
    let deep = |open: &str, close: &str| open.repeat(100_000) + &close.repeat(100_000);
    for body in [
        deep("\"a.b\"() ({\n", "}) : () -> ()\n"),
        format!("\"a.b\"() {{c = {}}} : () -> ()", deep("[", "]")),
        format!("%a = \"a.b\"() : () -> {}", deep("tuple<", ">")),
    ] {
        run(&main_with(&body), "").fails_with(&["200"]);
    }
}

#[test]
fn calls_that_go_too_deep_or_multiply_are_refused() {
    let chain = |depth: usize, calls: usize| {
        let function = |level: usize| {
            let body = format!("call @f{}() : () -> ()\n", level + 1).repeat(if level < depth { calls } else { 0 });
            format!("func.func private @f{level}() {{\n{body}return\n}}\n")
        };
        main_with("call @f0() : () -> ()") + &(0..=depth).map(function).collect::<String>()
    };
    run(&chain(100, 1), "").succeeds();
    run(&chain(5000, 1), "").fails_with(&["200 calls deep"]);
    run(&chain(80, 2), "").fails_with(&["4000000 operations"]);
}

#[test]
fn calls_that_multiply_past_the_memory_are_refused() {
    let row = "tensor<4xf32>";
    let function =
        |name: &str, body: &str| format!("func.func {name}(%x: {row}) -> {row} {{ {body} return %y : {row} }}\n");
    let call = |level: usize, operand: &str| format!("call @f{level}({operand}) : ({row}) -> {row}");
    let mut module = function("@main", &format!("%y = {}", call(20, "%x")));
    module += &function("private @f0", &format!("%y = stablehlo.negate %x : {row}"));
    for level in 0..20 {
        module += &function(
            &format!("private @f{}", level + 1),
            &format!("%h = {} %y = {}", call(level, "%x"), call(level, "%h")),
        );
    }
    run(&module, "--bench 1").fails_with(&["1048576 operations", "more memory than there is"]);
}

#[test]
fn many_tensors_that_each_fit_in_memory_end_in_a_message_and_leave_no_draft() {
    let ty = "tensor<25000000xi64>";
    let mut body = String::new();
    for number in 0..12 {
        body += &format!("%v{number} = stablehlo.iota dim = 0 : {ty}\n");
    }
    let (values, types): (Vec<_>, Vec<_>) = (0..12).map(|number| (format!("%v{number}"), ty)).unzip();
    let (values, types) = (values.join(", "), types.join(", "));
    let folder = Folder::new();
    folder.write("model.mlir", format!("func.func @main() -> ({types}) {{ {body} return {values} : {types} }}"));
    folder.in_shell("ulimit -v 700000", "run model.mlir -o out.npz --threads 1").fails_with(&["job needs more memory"]);
    assert_eq!(folder.file_names(), ["model.mlir"]);
}

#[test]
fn a_compressed_array_is_measured_before_it_is_unpacked() {
    let folder = Folder::new();
    folder
        .write("model.mlir", "func.func @main(%x: tensor<1x4xf32>) -> tensor<1x4xf32> { return %x : tensor<1x4xf32> }");
    folder.write_npy("x.npy", &[1000, 4], &[0.0f32; 4000]);
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file("arg0.npy", zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(&std::fs::read(folder.path("x.npy")).unwrap()).unwrap();
    folder.write("x.npz", archive.finish().unwrap().into_inner());
    confined(&folder, "run model.mlir --inputs x.npy --max-elements 3999").succeeds();
    confined(&folder, "run model.mlir --inputs x.npz --max-elements 3999").fails_with(&["x.npz", "past the limit"]);
}

#[test]
fn a_few_lines_cannot_stand_for_endless_work() {
    let folder = Folder::new();
    let dot = |columns: usize| {
        format!(
            "func.func @main(%x: tensor<1x1xf32>) -> tensor<1x{columns}xf32> {{
            %w = stablehlo.constant dense<1.0> : tensor<1x{columns}xf32>
            %y = stablehlo.dot %x, %w : (tensor<1x1xf32>, tensor<1x{columns}xf32>) -> tensor<1x{columns}xf32> loc(#l60)
            return %y : tensor<1x{columns}xf32> }}"
        )
    };
    let doubled: String =
        (0..60).map(|level| format!("#l{} = loc(callsite(#l{level} at #l{level}))\n", level + 1)).collect();
    folder.write("model.mlir", format!("#l0 = loc(\"layer\")\n{doubled}{}", dot(2)));
    confined(&folder, "inspect model.mlir").succeeds().says(&["layer/layer"]);
    folder.write("model.mlir", dot(1_000_000_000_000).replace(" loc(#l60)", ""));
    confined(&folder, "--preset w8 model.mlir").fails_with(&["past the limit"]);
    folder.write(
        "model.mlir",
        "!q = tensor<1000000x1000000x!quant.uniform<i8:f32, 0.5>>
        func.func @main() -> tensor<1000000x1000000xf32> {
        %w = stablehlo.constant() {value = dense<1> : tensor<1000000x1000000xi8>} : () -> !q
        %y = stablehlo.uniform_dequantize %w : (!q) -> tensor<1000000x1000000xf32>
        return %y : tensor<1000000x1000000xf32> }",
    );
    confined(&folder, "convert model.mlir --emit integer").fails_with(&["past the limit"]);
}
