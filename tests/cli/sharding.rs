//! Shardings survive, in effect or as marks.

use crate::support::{Folder, constant, noise};

/// The first weight is a constant that is transposed after its constraint, and the second an argument.
fn with_sharded_model() -> Folder {
    let folder = Folder::new();
    let model = format!(
        r#"module attributes {{mhlo.num_partitions = 2 : i32}} {{
          sdy.mesh @mesh = <["a"=2]>
          func.func @main(%x: tensor<2x8xf32> {{sdy.sharding = #sdy.sharding<@mesh, [{{"a"}}, {{}}]>}},
              %v: tensor<16x4xf32> {{sdy.sharding = #sdy.sharding<@mesh, [{{"a"}}, {{?}}]>}} loc("v"))
              -> (tensor<2x4xf32> {{sdy.sharding = #sdy.sharding<@mesh, [{{}}, {{}}]>}}) {{
            %w = {}
            %placed = sdy.sharding_constraint %w <@mesh, [{{"a"}}, {{}}]> : tensor<16x8xf32>
            %turned = stablehlo.transpose %placed, dims = [1, 0] : (tensor<16x8xf32>) -> tensor<8x16xf32>
            %h = stablehlo.dot %x, %turned : (tensor<2x8xf32>, tensor<8x16xf32>) -> tensor<2x16xf32>
            %split = sdy.sharding_constraint %h <@mesh, [{{?}}, {{"a"}}]> : tensor<2x16xf32>
            %a = stablehlo.tanh %split : tensor<2x16xf32>
            %y = stablehlo.dot %a, %v : (tensor<2x16xf32>, tensor<16x4xf32>) -> tensor<2x4xf32>
            return %y : tensor<2x4xf32>
          }}
        }}"#,
        constant("16x8", &noise(1, 128))
    );
    folder.write("model.mlir", model);
    let header = r#"{"v": {"dtype": "F32", "shape": [16, 4], "data_offsets": [0, 256]}}"#;
    let data = noise(2, 64).into_iter().flat_map(f32::to_le_bytes).collect::<Vec<_>>();
    folder.write("v.safetensors", [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat());
    folder.write_npy("x.npy", &[8, 2, 8], &noise(3, 128));
    folder
}

const QUANTIZE: &str = "model.mlir --weights v.safetensors --calib x.npy";

#[test]
fn shardings_are_in_effect_in_the_default_form_and_for_xla() {
    let folder = with_sharded_model();
    for (flags, weights, sums) in [("", "f32", "f32"), ("--target xla", "i8", "i32")] {
        folder.quantize(&format!("{QUANTIZE} {flags} -o out.mlir")).succeeds();
        let text = folder.read("out.mlir");
        for part in [
            "mhlo.num_partitions = 2".to_owned(),
            r#"sdy.mesh @mesh = <["a"=2]>"#.to_owned(),
            r#"tensor<2x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}"#.to_owned(),
            "tensor<2x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {}]>}".to_owned(),
            format!(r#"<@mesh, [{{}}, {{"a"}}]> : tensor<8x16x{weights}>"#),
            format!(r#"<@mesh, [{{?}}, {{"a"}}]> : tensor<2x16x{sums}>"#),
            format!(r#"<@mesh, [{{"a"}}, {{?}}]> : tensor<16x4x{weights}>"#),
        ] {
            assert!(text.contains(&part), "expected `{part}` in:\n{text}");
        }
        assert_eq!(text.matches("sdy.sharding_constraint").count(), 3);
    }
}

#[test]
fn other_forms_keep_them_as_marks_which_convert_puts_in_effect_again() {
    let folder = with_sharded_model();
    folder.quantize(&format!("{QUANTIZE} --target xla -o direct.mlir")).succeeds();
    folder.quantize(&format!("{QUANTIZE} -o qcast.mlir")).succeeds();
    folder.quantize("convert qcast.mlir --emit qdq -o qdq.mlir").succeeds().says(&["kept only as marks"]);
    let text = folder.read("qdq.mlir");
    assert!(!text.contains(" #sdy") && !text.contains(" sdy.") && text.contains("{mhlo.num_partitions = 1"), "{text}");
    for name in ["qcast.mlir", "qdq.mlir"] {
        assert_eq!(
            folder.quantize(&format!("convert {name} --target xla")).succeeds().stdout,
            folder.read("direct.mlir")
        );
    }
}
