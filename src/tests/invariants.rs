//! A test for each sentence of "What holds everywhere" in docs/architecture.md.

use std::collections::HashMap;

use super::fixtures::{constant, lowered, network, noise, quantized, row_model, samples, text};
use crate::engine::Plan;
use crate::ir::{Function, Granularity, Index, Operation, Tensor, Type, Value};
use crate::model::Constants;
use crate::model::units::Tail;
use crate::options::Form;
use crate::rewrite::recipe::SavedRecipe;
use crate::targets::mlir::lower::{self, Lowering};
use crate::transform::Network;
use crate::{import, syntax};

/// A transposed weight with a scale and a bias after it, a ReLU, and a weight that needs no folding.
fn two_layers() -> String {
    let [first, second, numbers] = [noise(1, 8, 8), noise(2, 8, 8), noise(3, 1, 8)].map(|matrix| constant(&matrix));
    row_model(&format!(
        "%first = {first}\n%second = {second}\n%numbers = {numbers}
        %zero = stablehlo.constant dense<0.0> : !t
        %0 = stablehlo.dot_general %x, %first, contracting_dims = [1] x [1] : (!t, !w) -> !t
        %1 = stablehlo.multiply %0, %numbers : !t
        %2 = stablehlo.add %1, %numbers : !t
        %3 = stablehlo.maximum %2, %zero : !t
        %y = stablehlo.dot %3, %second : (!t, !w) -> !t"
    ))
}

#[test]
fn a_units_inputs_and_output_keep_their_values_through_folding() {
    let before = network(&two_layers());
    let index = Index::new(&before.model.function);
    let mut values: Vec<_> = before.units.iter().map(|unit| Tail::of(&Constants::new(&index), unit).output).collect();
    values.push(before.units[0].operands[0].value);
    let observe = |network: &Network| {
        let mut seen: HashMap<Value, Tensor> = HashMap::new();
        let plan = Plan::new(&network.model.rest, &network.model.function, &values).unwrap();
        let inputs = samples(&noise(4, 1, 8)).load(0).unwrap().inputs;
        plan.run_observed(&inputs, &mut |value, tensor| drop(seen.insert(value, tensor.clone()))).unwrap();
        seen
    };
    let (exact, folded) = (observe(&before), observe(&before.clone().fully_folded().unwrap()));
    for value in &values {
        assert!(exact[value].numbers().zip(folded[value].numbers()).all(|(a, b)| (a - b).abs() < 1e-4));
    }
}

#[test]
fn a_pass_that_leaves_invalid_ir_is_named() {
    let mut function = network(&two_layers()).model.function;
    let result = function.body().returned()[0];
    function.values[result] = Type::tensor(&[3], crate::ir::Scalar::F32);
    assert!(crate::ir::finish_pass("spoil", &mut function).unwrap_err().to_string().contains("after the pass `spoil`"));
}

#[test]
fn a_saved_module_converts_to_the_bytes_of_a_direct_run() {
    let outcome = quantized(network(&two_layers()), "", Some(&samples(&noise(4, 64, 8))));
    let saved = text(&lowered(&outcome, Form::Qcast));
    for form in [Form::Qdq, Form::Fused, Form::Integer] {
        let mut converted = import::import(syntax::parse(saved.as_bytes()).unwrap(), None).unwrap();
        lower::lower(&mut converted, Lowering { form, ..Lowering::default() }).unwrap();
        assert_eq!(text(&converted), text(&lowered(&outcome, form)));
    }
}

#[test]
fn scales_lie_on_a_weights_last_axis() {
    for spec in ["preset = 'w8'", "preset = 'w4'\nweights = { group_size = 4 }"] {
        let function = quantized(network(&two_layers()), spec, None).neutral.function;
        let types =
            function.operations().into_iter().filter_map(|op| op.results.first()).map(|&value| &function.values[value]);
        let weights: Vec<_> = types.filter_map(|ty| Some((ty.quantized()?.granularity.clone(), ty.rank()?))).collect();
        assert_eq!(weights, [(Granularity::Axis(1), 2), (Granularity::Axis(1), 2)]);
    }
}

#[test]
fn every_form_gives_the_same_recipe_back() {
    let outcome = quantized(network(&two_layers()), "preset = 'w4a8'", Some(&samples(&noise(4, 64, 8))));
    let read = |function: &Function| {
        let index = Index::new(function);
        let recipe = SavedRecipe::read(&Constants::new(&index)).unwrap();
        let facts = recipe.units.iter().map(|saved| {
            let grids: Vec<_> = saved.operands.iter().map(|operand| operand.grid.clone()).collect();
            (saved.unit.name.clone(), saved.preset().unwrap().bits(), grids)
        });
        facts.collect::<Vec<_>>()
    };
    let neutral = read(&outcome.neutral.function);
    assert_eq!((neutral[1].0.as_str(), neutral[1].1), ("dot_1", (Some(4), Some(8))));
    for form in [Form::Qdq, Form::Fused, Form::Integer] {
        assert_eq!(read(&lowered(&outcome, form).function), neutral);
    }
}

#[test]
fn only_a_weight_that_changes_is_copied() {
    let places = |network: &Network| -> Vec<_> {
        let index = Index::new(&network.model.function);
        let place = |op: &Operation| op.constant().unwrap().data().data::<u8>().as_ptr();
        network.units.iter().map(|unit| place(index.definition(unit.operands[1].value).unwrap())).collect()
    };
    let original = network(&two_layers());
    let (before, after) = (places(&original), original.clone().fully_folded().unwrap());
    assert_ne!(places(&after)[0], before[0]);
    assert_eq!(places(&after)[1], before[1]);
}
