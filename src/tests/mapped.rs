//! A checkpoint that is mapped gives what the same checkpoint gives from memory.

use std::collections::HashMap;
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::TensorView;

use super::fixtures::{dataset, lowered, noise, quantized, text};
use crate::budget::Budget;
use crate::data::{Checkpoint, Dataset};
use crate::engine::Plan;
use crate::ir::{FloatKind, Scalar, Tensor};
use crate::model::{Model, inputs_of};
use crate::options::Form;
use crate::syntax;
use crate::transform::Network;

/// A tied table, a weight with its channels first, one with them last, and one with a scale to fold in.
const MODEL: &str = r#"
!x = tensor<4x96xf32>
!w = tensor<96x96xf32>
func.func @main(%ids: tensor<4x1xi32>, %table: tensor<150x96xf32>, %first: !w, %second: !w, %third: !w)
    -> tensor<4x150xf32> {
  %0 = "stablehlo.gather"(%table, %ids) {slice_sizes = array<i64: 1, 96>, dimension_numbers = #stablehlo.gather<
    offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>}
    : (tensor<150x96xf32>, tensor<4x1xi32>) -> !x
  %1 = stablehlo.dot_general %0, %first, contracting_dims = [1] x [1] : (!x, !w) -> !x
  %2 = stablehlo.dot_general %1, %second, contracting_dims = [1] x [0] : (!x, !w) -> !x
  %3 = stablehlo.dot_general %2, %third, contracting_dims = [1] x [1] : (!x, !w) -> !x
  %scale = stablehlo.constant dense<0.3> : !x
  %4 = stablehlo.multiply %3, %scale : !x
  %5 = stablehlo.dot_general %4, %table, contracting_dims = [1] x [1] : (!x, tensor<150x96xf32>) -> tensor<4x150xf32>
  return %5 : tensor<4x150xf32>
}"#;

fn save_checkpoint(path: &Path, kind: FloatKind, dtype: Dtype) {
    let weight = |(seed, rows): (u64, usize)| {
        let values = noise(seed, rows, 96).iter().map(|value| 0.1 * value).collect();
        (format!("arg{seed}"), Tensor::from_f32(Scalar::Float(kind), &[rows, 96], values))
    };
    let weights: HashMap<_, _> = [(1, 150), (2, 96), (3, 96), (4, 96)].map(weight).into();
    let views =
        weights.iter().map(|(key, data)| (key, TensorView::new(dtype, data.shape().into(), data.data()).unwrap()));
    std::fs::write(path, safetensors::serialize(views, None).unwrap()).unwrap();
}

fn network(checkpoint: &Path, budget: Budget) -> Network {
    let mut module = syntax::parse(MODEL.as_bytes()).unwrap();
    let function = &mut module.functions[0];
    let weights = Checkpoint::open(&checkpoint.into(), budget).unwrap().weights_for(&inputs_of(function)).unwrap();
    function.bind_arguments(weights.into_iter().map(|(position, tensor)| (position, tensor.into())).collect());
    Network::new(module, None).unwrap()
}

fn ids(sample: i32) -> Vec<Tensor> {
    vec![Tensor::new(&[4, 1], (0..4).map(|row| (37 * sample + 11 * row) % 150).collect())]
}

fn samples(network: &Network) -> Dataset {
    let inputs = inputs_of(&network.model.function);
    dataset((0..48).map(ids).collect(), &inputs)
}

fn result(model: &Model) -> Vec<Tensor> {
    Plan::new(&model.rest, &model.function, &[]).unwrap().run(&ids(1)).unwrap()
}

/// Of each constant that is as large as a weight, whether it lies in a file.
fn are_mapped(model: &Model) -> Vec<bool> {
    let constants = model.function.operations().into_iter().filter_map(|op| op.constant());
    constants.filter(|all| all.data().len() >= 96 * 96).map(|all| all.data().pager().is_some()).collect()
}

#[test]
fn a_mapped_checkpoint_gives_the_same_fingerprint_results_and_bytes() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    let cases = [
        (FloatKind::BF16, Dtype::BF16, "preset = 'w4'"),
        (FloatKind::F16, Dtype::F16, "preset = 'w8a8'"),
        (FloatKind::F32, Dtype::F32, "preset = 'w4'\neffort = 'quick'"),
    ];
    for (kind, dtype, spec) in cases {
        save_checkpoint(&path, kind, dtype);
        let (held, mapped) = (network(&path, Budget::current()), network(&path, Budget::of_bytes(32_768)));
        assert_eq!(are_mapped(&held.model), [false; 4]);
        assert_eq!(are_mapped(&mapped.clone().fully_folded().unwrap().model), [true; 4]);
        assert_eq!(held.fingerprint, mapped.fingerprint);
        assert_eq!(result(&held.model), result(&mapped.model));

        let samples = samples(&held);
        let outcomes = [held, mapped].map(|network| quantized(network, spec, Some(&samples)));
        for form in [Form::Qcast, Form::Integer] {
            let [held, mapped] = outcomes.each_ref().map(|outcome| lowered(outcome, form));
            assert_eq!(are_mapped(&mapped), [true; 4], "{spec} as {form:?}");
            assert!(text(&held) == text(&mapped), "{spec} as {form:?}");
            assert_eq!(result(&held), result(&mapped));
        }
    }
}
