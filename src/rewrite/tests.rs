use ndarray::Array2;

use super::QuantizedModel;
use super::weights::{emit_stored, restore_layout};
use crate::engine::Evaluator;
use crate::ir::{Block, Builder, CastDialect, Function, Index, Operation, Scalar, Tensor, Type, Values};
use crate::model::Model;
use crate::model::units::{Transform, WeightView, marks, name_from_checkpoint};
use crate::rewrite::recipe::EncodedMatrix;
use crate::solve::{Format, Sharing, WeightGrid};
use crate::tests::fixtures::{constant, network, noise, quantized, row_model, samples, text};

#[test]
fn an_emitted_weight_dequantizes_to_its_matrix_in_the_operands_layout() {
    let weights = noise(1, 6, 4);
    for sharing in [Sharing::Tensor, Sharing::Channel, Sharing::Group(3), Sharing::Group(4)] {
        let matrix =
            WeightGrid::spanning(weights.view(), Format::weight(4, false, sharing)).round_to_nearest(weights.view());
        let encoded = EncodedMatrix::new(matrix.clone(), None);
        let mut values = Values::default();
        // The channels lie between the two summed axes.
        let value = values.add(Type::tensor(&[2, 4, 3], Scalar::F32));
        let view = WeightView { value, shape: vec![2, 4, 3], reduced: vec![0, 2], path: Vec::new() };

        let mut builder = Builder::new(&mut values);
        let stored = emit_stored(&mut builder, &view, &encoded, CastDialect::Quant);
        let restored = restore_layout(&mut builder, stored, &view, &encoded);
        builder.emit(Operation::new("func.return", &[restored], &[]));
        let function = Function::new("main", Block::new(Vec::new(), builder.finish()), values);

        let tensor = Evaluator::new(&Index::new(&function)).get(restored).unwrap().transposed(&[0, 2, 1]);
        let found = Array2::from_shape_vec((6, 4), tensor.to_f32().into_owned()).unwrap();
        assert!((found - matrix.dequantized()).iter().all(|error| error.abs() < 1e-6), "{sharing:?}");
    }
}

/// The first layer has a factor to fold, and the second reads a part of a transposed matrix.
fn two_layers() -> String {
    let (first, fused) = (constant(&noise(1, 8, 8)), constant(&noise(2, 16, 8)));
    row_model(&format!(
        "%first = {first}\n%fused = {fused}
        %gain = stablehlo.constant dense<[[1.0, 40.0, 1.0, 1.0, 0.5, 1.0, 1.0, 1.0]]> : !t
        %part = stablehlo.slice %fused [8:16, 0:8] : (tensor<16x8xf32>) -> !w
        %0 = stablehlo.dot %x, %first : (!t, !w) -> !t
        %1 = stablehlo.multiply %0, %gain : !t
        %y = stablehlo.dot_general %1, %part, contracting_dims = [1] x [1] : (!t, !w) -> !t"
    ))
}

fn tensor_of(matrix: Array2<f32>) -> Tensor {
    Tensor::new(&[matrix.nrows(), matrix.ncols()], matrix.into_iter().collect())
}

/// Each weight's codes and scales must give what the graph computes for its operand.
fn assert_recipe_is_the_graphs(model: &QuantizedModel) {
    let index = Index::new(&model.graph.function);
    let dots: Vec<_> = index.function.operations().into_iter().filter(|op| op.stablehlo().starts_with("dot")).collect();
    assert_eq!(model.weights().unwrap().count(), dots.len());
    for (weight, dot) in model.weights().unwrap().zip(dots) {
        let operand = Evaluator::new(&index).get(dot.operands[1]).unwrap();
        assert_eq!(tensor_of(weight.matrix().columns(0..weight.channels).dequantized()), operand, "{}", weight.name);
    }
}

#[test]
fn the_recipe_holds_the_final_codes_of_every_format_with_or_without_its_record() {
    let groups = |size| format!("preset = 'w4a8'\nweights = {{ group_size = {size} }}");
    let others = ["preset = 'w8a8'", "preset = 'w3'", "weights = { granularity = 'tensor' }", "preset = 'fp8'"];
    for spec in others.map(str::to_owned).into_iter().chain([groups(3), groups(4)]) {
        let outcome = quantized(network(&two_layers()), &spec, Some(&samples(&noise(4, 512, 8))));
        let model = QuantizedModel::read(outcome.neutral.clone()).unwrap();
        assert_recipe_is_the_graphs(&model);
        for (weight, setting) in model.weights().unwrap().zip(&outcome.settings.units) {
            assert_eq!(weight.format, setting.weights.unwrap().format);
        }
        if !spec.contains("fp8") {
            let mut graph = outcome.neutral;
            graph.function.body_mut().walk_mut(&mut |op| _ = op.remove(marks::RECIPE));
            assert_recipe_is_the_graphs(&QuantizedModel::read(graph).unwrap());
        }
    }
}

#[test]
fn a_saved_module_keeps_each_weights_origin_and_transforms() {
    let mut float = network(&two_layers());
    // The exporter has transposed the first weight ahead of time.
    let checkpoint = [
        ("first".to_owned(), tensor_of(noise(1, 8, 8).reversed_axes())),
        ("fused".to_owned(), tensor_of(noise(2, 16, 8))),
    ];
    assert_eq!(name_from_checkpoint(&mut float.model.function, &mut float.units, &checkpoint), 2);
    let saved = text(&quantized(float, "preset = 'w4a8'", Some(&samples(&noise(4, 512, 8)))).neutral);
    let model = QuantizedModel::read(network(&saved).model).unwrap();
    let recipe = model.recipe().unwrap();

    let origins: Vec<_> = recipe.weights.iter().map(|weight| weight.origin.clone().unwrap()).collect();
    assert_eq!(origins[0].to_string(), "first, transposed");
    assert_eq!(origins[1].to_string(), "fused from element 64, transposed");
    assert_eq!(origins[0].read(&checkpoint[0].1), tensor_of(noise(1, 8, 8)));
    assert_eq!(origins[1].read(&checkpoint[1].1), checkpoint[1].1.part(8..16).transposed(&[1, 0]));

    let [first, second] = [0, 1].map(|position| &recipe.weights[position].transforms);
    assert_eq!((first.first(), first.last()), (Some(&Transform::FoldedScale), Some(&Transform::AbsorbedSmoothing)));
    assert_eq!(second.first(), Some(&Transform::Smoothing));
    assert_eq!(recipe.weights[0].bytes(), 8 * 8 / 2 + 8 * 4);
    assert!(recipe.units.iter().all(|unit| unit.casts[0].is_some() && unit.casts[1].is_none()));
}

#[test]
fn a_record_that_is_newer_or_damaged_is_refused() {
    let saved = text(&quantized(network(&two_layers()), "preset = 'w4'", None).neutral);
    for (old, new, message) in [
        ("version = 1", "version = 2", "version 2 of `quantize.recipe`"),
        ("group_size = 32", "group_size = 0", "malformed"),
        ("shape = [8, 8]", "shape = [8, 9]", "one matrix of codes"),
    ] {
        let mut module = crate::syntax::parse(saved.replace(old, new).as_bytes()).unwrap();
        let graph = Model::new(module.functions.remove(0), module);
        let error = QuantizedModel::read(graph).and_then(|model| model.recipe().map(drop)).unwrap_err();
        assert!(error.message().contains(message), "{}", error.message());
    }
}
