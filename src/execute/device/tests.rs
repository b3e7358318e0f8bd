//! The lowered text, run by the engine. `python/tests/test_devices.py` has XLA run it.

use super::lower::{Lowered, lower};
use crate::engine::{Evaluator, Plan, Precision};
use crate::ir::{Function, Index, Module, Tensor};
use crate::syntax;
use crate::tests::fixtures::noise;

fn function_of(text: &str) -> Function {
    syntax::parse(text.as_bytes()).unwrap().functions.remove(0)
}

fn layer(name: &str, codes: &str, scale: f64) -> Function {
    function_of(&format!(
        r#"!x = tensor<8x2x!quant.uniform<i8:f32, {scale}:-3>>
        !w = tensor<2x2x!quant.uniform<i8:f32:1, {{0.5, {scale}}}>>
        func.func @{name}(%x: tensor<8x2xf32>) -> tensor<8x2xf32> {{
          %codes = stablehlo.constant() {{value = dense<{codes}> : tensor<2x2xi8>}} : () -> !w
          %w = stablehlo.uniform_dequantize %codes : (!w) -> tensor<2x2xf32>
          %b = stablehlo.constant dense<[{scale}, 1.0]> : tensor<2xf32>
          %bias = stablehlo.broadcast_in_dim %b, dims = [1] : (tensor<2xf32>) -> tensor<8x2xf32>
          %0 = stablehlo.uniform_quantize %x : (tensor<8x2xf32>) -> !x
          %1 = stablehlo.uniform_dequantize %0 : (!x) -> tensor<8x2xf32>
          %2 = stablehlo.dot %1, %w {{quantize.name = "{name}"}} : (tensor<8x2xf32>, tensor<2x2xf32>) -> tensor<8x2xf32> loc("{name}")
          %3 = stablehlo.add %2, %bias : tensor<8x2xf32>
          return %3 : tensor<8x2xf32>
        }}"#
    ))
}

#[test]
fn layers_with_other_weights_share_a_text_that_computes_what_they_do() {
    let (module, x) = (Module::default(), Tensor::new(&[8, 2], noise(1, 8, 2).into_iter().collect()));
    let mut texts = Vec::new();
    for function in [layer("first", "[[1, -2], [3, 4]]", 0.004), layer("second", "[[7, 0], [-5, 9]]", 0.25)] {
        let cast = function.body().operations[5].results[0];
        let Lowered { text, source, weights, tables, .. } =
            lower(&module, &function, &[cast], Precision::Full).unwrap();
        let index = Index::new(&source);
        let weights: Vec<_> = weights.iter().map(|&value| Evaluator::new(&index).get(value).unwrap()).collect();
        assert_eq!(weights.iter().map(Tensor::len).collect::<Vec<_>>(), [2, 4]);
        let inputs = [vec![x.clone()], weights, tables].concat();
        let found = Plan::new(&module, &function_of(&text), &[]).unwrap().run(&inputs).unwrap();

        let (plan, mut shown) = (Plan::new(&module, &function, &[cast]).unwrap(), Vec::new());
        let results = plan.run_observed(&inputs[..1], &mut |_, tensor| shown.push(tensor.clone())).unwrap();
        assert_eq!(found, [results, shown].concat());
        texts.push(text);
    }
    assert_eq!(texts[0], texts[1]);
    assert!(texts[0].contains("HIGHEST") && !texts[0].contains("quant"), "{}", texts[0]);
}

#[test]
fn codes_that_more_than_a_dequantize_reads_are_left_to_the_engine() {
    let function = function_of(
        "!q = tensor<2x!quant.uniform<i8:f32, 0.5>>
        func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
          %0 = stablehlo.uniform_quantize %x : (tensor<2xf32>) -> !q
          %1 = stablehlo.add %0, %0 : !q
          %2 = stablehlo.uniform_dequantize %1 : (!q) -> tensor<2xf32>
          return %2 : tensor<2xf32>
        }",
    );
    let refusal = lower(&Module::default(), &function, &[], Precision::Full).err().unwrap();
    assert_eq!(refusal.message(), "XLA has no quantized types");
}
