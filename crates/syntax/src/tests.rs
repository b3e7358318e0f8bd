use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Source, parse, print, write_bytecode};
use quantize_ir::Module;

fn text_of(module: &Module) -> String {
    let mut text = Vec::new();
    print(module, &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

fn reprinted(text: &str) -> String {
    text_of(&parse(text.as_bytes()).unwrap())
}

fn error_of(text: &str) -> String {
    parse(text.as_bytes()).unwrap_err().to_string()
}

const DOT: &str = "module {
  func.func @main(%arg0: tensor<?x2xf32>) -> tensor<?x1xf32> {
    %cst = stablehlo.constant dense<[[1.500000e+00], [-2.000000e+00]]> : tensor<2x1xf32>
    %0 = stablehlo.dot_general %arg0, %cst, contracting_dims = [1] x [0] : (tensor<?x2xf32>, tensor<2x1xf32>) -> tensor<?x1xf32>
    return %0 : tensor<?x1xf32>
  }
}
";

#[test]
fn generic_form_and_hex_print_as_custom_form() {
    let generic = r#"func.func @main(%x: tensor<?x2xf32>) -> tensor<?x1xf32> {
      %w = "stablehlo.constant"() <{value = dense<"0x0000C03F000000C0"> : tensor<2x1xf32>}> : () -> tensor<2x1xf32>
      %y = "stablehlo.dot_general"(%x, %w) {dot_dimension_numbers = #stablehlo.dot<lhs_contracting_dimensions = [1],
          rhs_contracting_dimensions = [0]>} : (tensor<?x2xf32>, tensor<2x1xf32>) -> tensor<?x1xf32> // a comment
      "func.return"(%y) : (tensor<?x1xf32>) -> ()
    }"#;
    assert_eq!(reprinted(generic), DOT);
}

#[test]
fn windows_encodings_give_the_same_module() {
    let crlf = format!("\u{FEFF}{}", DOT.replace('\n', "\r\n"));
    assert_eq!(reprinted(&crlf), DOT);
    let utf16: Vec<u8> = crlf.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(text_of(&parse(&utf16).unwrap()), DOT);
}

#[test]
fn unknown_operations_and_attributes_survive() {
    let op = r#""acme.op"(%arg0) <{mode = #acme.mode<fast, [1]>}> {flag} : (!acme.thing<3>) -> ()"#;
    assert!(reprinted(&format!("func.func @f(%arg0: !acme.thing<3>) {{\n{op}\nreturn\n}}")).contains(op));
}

#[test]
fn errors_point_at_their_place() {
    let message = error_of(&DOT.replace("%arg0, %cst", "%arg0, %missing"));
    assert!(message.contains("`%missing` is not defined") && message.contains("line 4:39"), "{message}");
    assert!(error_of(&format!("#deep = {}", "[".repeat(100_000))).contains("nested more than"));
}

#[test]
fn every_truncation_is_an_error() {
    for length in 1..DOT.trim_end().len() {
        assert!(parse(&DOT.as_bytes()[..length]).is_err(), "{}", &DOT[..length]);
    }
}

fn bytecode_of(module: &Module) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_bytecode(module, &mut bytes).unwrap();
    bytes
}

#[test]
fn bytecode_is_portable_unless_another_dialect_is_used() {
    for (text, producer) in [(DOT.to_owned(), "StableHLO"), (DOT.replace("stablehlo.c", "arith.c"), "quantize")] {
        let bytes = bytecode_of(&parse(text.as_bytes()).unwrap());
        assert!(bytes[5..].starts_with(producer.as_bytes()));
        assert_eq!(text_of(&parse(&bytes).unwrap()), text);
    }
}

fn modules_under(folder: &Path, found: &mut Vec<PathBuf>) {
    for entry in folder.read_dir().unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            modules_under(&path, found);
        } else if path.extension().is_some_and(|extension| extension == "mlir") {
            found.push(path);
        }
    }
}

#[test]
#[ignore = "needs QUANTIZE_SHARED"]
fn every_shared_module_survives_a_round_trip() {
    let shared = PathBuf::from(std::env::var_os("QUANTIZE_SHARED").unwrap());
    let unpacked = tempfile::tempdir().unwrap();
    let archive = shared.join("conformance/stablehlo-tests.tar.xz");
    assert!(Command::new("tar").arg("-xf").arg(archive).current_dir(&unpacked).status().unwrap().success());
    let mut paths = Vec::new();
    modules_under(unpacked.path(), &mut paths);
    for folder in ["exporters", "tensorflow/vectors", "judge/forms"] {
        modules_under(&shared.join(folder), &mut paths);
    }
    assert!(paths.len() > 2000);
    let mut failures = Vec::new();
    for path in paths {
        for module in Source::open(&path).unwrap().parse_parts() {
            if let Ok(first) = module.as_ref().map(bytecode_of)
                && let Err(error) = parse(&first)
            {
                failures.push(format!("{} as bytecode: {error}", path.display()));
            }
            let texts =
                module.map(|module| text_of(&module)).and_then(|text| Ok((text_of(&parse(text.as_bytes())?), text)));
            match texts {
                Ok((second, first)) if first == second => {}
                Ok(_) => failures.push(format!("{} prints differently the second time", path.display())),
                Err(error) => failures.push(format!("{}: {error}", path.display())),
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
#[ignore = "needs QUANTIZE_SHARED"]
fn damaged_bytecode_is_an_error_or_a_module() {
    let exporters = PathBuf::from(std::env::var_os("QUANTIZE_SHARED").unwrap()).join("exporters");
    for case in ["jax_vhlo_bytecode", "jax_plain_bytecode", "torch_mlir_bytecode"] {
        let bytes = std::fs::read(exporters.join(case).join("model.mlirbc")).unwrap();
        assert!(text_of(&parse(&bytes).unwrap()).contains("stablehlo.dot_general"));
        for position in 5..bytes.len() {
            let mut changed = bytes.clone();
            changed[position] ^= 1 << (position % 8);
            if let Ok(module) = parse(&changed) {
                assert!(text_of(&module).starts_with("module"));
            }
        }
        assert!(parse(&bytes[..bytes.len() / 2]).unwrap_err().to_string().contains("cut short"));
    }
}

#[test]
fn a_newer_artifact_is_named() {
    let message = parse(b"ML\xEFR\x0DStableHLO_v1.99.0\0\x7F").unwrap_err().to_string();
    assert!(message.contains("StableHLO_v1.99.0") && message.contains("knows StableHLO up to"), "{message}");
}
