use proptest::prelude::*;

use super::{noise, seeded, whole};
use crate::{Plan, Precision, map_samples, mark_cast_rows};
use quantize_base::error::bail;
use quantize_ir::{Module, Scalar, Tensor};
use quantize_syntax::parse;

fn run(text: &str, inputs: &[Tensor]) -> Vec<Tensor> {
    let mut module = parse(text.as_bytes()).unwrap();
    mark_cast_rows(&mut module.functions[0]);
    Plan::new(&module, &module.functions[0], &[]).unwrap().run(inputs).unwrap()
}

fn literal(tensor: &Tensor) -> String {
    format!("dense<\"0x{}\"> : {}", const_hex::encode(tensor.data::<u8>()), tensor.ty())
}

fn floats(seed: u64, shape: &[usize]) -> Tensor {
    Tensor::new(shape, noise(seed, shape.iter().product()))
}

#[test]
fn a_dot_of_dequantized_bytes_gives_their_exact_sums_scaled() {
    let (rows, depth, width) = (5, 516, 131);
    let (x, codes) =
        (floats(1, &[rows, depth]), Tensor::from_f32(Scalar::I8, &[depth, width], whole(2, depth * width, 127.0)));
    let scales: Vec<_> = (0..width).map(|channel| (1 + channel % 7) as f32 / 64.0).collect();
    for zero_point in [-128, 0, 90] {
        let text = format!(
            "!x = tensor<?x{depth}x!quant.uniform<i8:f32, 0.0078125:{zero_point}>>
            !w = tensor<{depth}x{width}x!quant.uniform<i8:f32:1, {{{}}}>>
            func.func @main(%x: tensor<?x{depth}xf32>) -> tensor<?x{width}xf32> {{
              %codes = stablehlo.constant() {{value = {}}} : () -> !w
              %w = stablehlo.uniform_dequantize %codes : (!w) -> tensor<{depth}x{width}xf32>
              %0 = stablehlo.uniform_quantize %x : (tensor<?x{depth}xf32>) -> !x
              %1 = stablehlo.uniform_dequantize %0 : (!x) -> tensor<?x{depth}xf32>
              %2 = stablehlo.dot %1, %w : (tensor<?x{depth}xf32>, tensor<{depth}x{width}xf32>) -> tensor<?x{width}xf32>
              return %2 : tensor<?x{width}xf32>
            }}",
            scales.iter().map(|scale| format!("{scale:?}")).collect::<Vec<_>>().join(", "),
            literal(&codes),
        );
        let level =
            |at: usize| ((x.number_at(at) * 128.0).round_ties_even() as i64 + zero_point).clamp(-128, 127) - zero_point;
        let expected = (0..rows * width).map(|at| {
            let sum: i64 =
                (0..depth).map(|k| level(at / width * depth + k) * codes.integer_at(k * width + at % width)).sum();
            sum as f32 * scales[at % width] / 128.0
        });
        assert_eq!(run(&text, std::slice::from_ref(&x))[0].data::<f32>(), expected.collect::<Vec<_>>());
    }
}

#[test]
fn reduced_precision_rounds_the_operands_of_a_large_product() {
    let (x, w) = (floats(1, &[3, 200]), floats(2, &[130, 200]));
    let text = format!(
        "func.func @main(%x: tensor<3x200xf32>) -> tensor<3x130xf32> {{
          %w = stablehlo.constant {}
          %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [1]
            : (tensor<3x200xf32>, tensor<130x200xf32>) -> tensor<3x130xf32>
          return %0 : tensor<3x130xf32>
        }}",
        literal(&w)
    );
    let module = parse(text.as_bytes()).unwrap();
    for precision in [Precision::Full, Precision::Reduced] {
        let rounds = precision.rounds_products_with([200, 130]);
        let read = |tensor: &Tensor, at| {
            if rounds { half::bf16::from_f64(tensor.number_at(at)).to_f64() } else { tensor.number_at(at) }
        };
        let plan = Plan::with_precision(&module, &module.functions[0], &[], precision).unwrap();
        for (at, found) in plan.run(std::slice::from_ref(&x)).unwrap()[0].numbers().enumerate() {
            let expected: f64 = (0..200).map(|k| read(&x, at / 130 * 200 + k) * read(&w, at % 130 * 200 + k)).sum();
            assert!((found - expected).abs() < 1e-4, "{precision:?}: {found} is not {expected}");
        }
    }
}

/// Padding, a residual block with each kind of convolution, and a softmax over a dot.
fn network() -> Module {
    let convolution = |input: &str, kernel: &str, size: usize, inputs: usize, pad: usize, groups: usize| {
        format!(
            "stablehlo.convolution({input}, {kernel}) dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1], \
             window = {{pad = [[{pad}, {pad}], [{pad}, {pad}]]}} {{batch_group_count = 1, feature_group_count = {groups}}} \
             : (tensor<2x32x{size}x{size}xf32>, tensor<32x{inputs}x3x3xf32>) -> !image"
        )
    };
    let text = format!(
        "!image = tensor<2x32x16x16xf32>
        func.func @main(%x: !image) -> tensor<2x32x16x80xf32> {{
          %dense = stablehlo.constant {}
          %grouped = stablehlo.constant {}
          %depthwise = stablehlo.constant {}
          %channels = stablehlo.constant {}
          %matrix = stablehlo.constant {}
          %zero = stablehlo.constant dense<0.0> : tensor<f32>
          %six = stablehlo.constant dense<6.0> : tensor<f32>
          %bias = stablehlo.broadcast_in_dim %channels, dims = [1] : (tensor<32xf32>) -> !image
          %0 = stablehlo.pad %x, %zero, low = [0, 0, 2, 1], high = [0, 0, 0, 1], interior = [0, 0, 0, 0]
            : (!image, tensor<f32>) -> tensor<2x32x18x18xf32>
          %1 = {}
          %2 = stablehlo.subtract %1, %bias : !image
          %3 = stablehlo.multiply %bias, %2 : !image
          %4 = {}
          %5 = stablehlo.add %4, %bias : !image
          %6 = stablehlo.add %3, %5 : !image
          %7 = stablehlo.clamp %zero, %6, %six : (tensor<f32>, !image, tensor<f32>) -> !image
          %8 = {}
          %9 = stablehlo.add %8, %x : !image
          %10 = stablehlo.dot_general %9, %matrix, contracting_dims = [3] x [1]
            : (!image, tensor<80x16xf32>) -> tensor<2x32x16x80xf32>
          %11 = stablehlo.tanh %10 : tensor<2x32x16x80xf32>
          %12 = stablehlo.exponential %11 : tensor<2x32x16x80xf32>
          %13 = stablehlo.reduce(%12 init: %zero) applies stablehlo.add across dimensions = [3]
            : (tensor<2x32x16x80xf32>, tensor<f32>) -> tensor<2x32x16xf32>
          %14 = stablehlo.broadcast_in_dim %13, dims = [0, 1, 2] : (tensor<2x32x16xf32>) -> tensor<2x32x16x80xf32>
          %15 = stablehlo.divide %12, %14 : tensor<2x32x16x80xf32>
          return %15 : tensor<2x32x16x80xf32>
        }}",
        literal(&floats(1, &[32, 32, 3, 3])),
        literal(&floats(2, &[32, 8, 3, 3])),
        literal(&floats(3, &[32, 1, 3, 3])),
        literal(&floats(4, &[32])),
        literal(&floats(5, &[80, 16])),
        convolution("%0", "%dense", 18, 32, 0, 1),
        convolution("%x", "%grouped", 16, 8, 1, 4),
        convolution("%7", "%depthwise", 16, 1, 1, 32),
    );
    parse(text.as_bytes()).unwrap()
}

#[test]
fn bits_depend_on_neither_threads_nor_observers_nor_packing() {
    let (module, inputs) = (network(), [floats(0, &[2, 32, 16, 16])]);
    let function = &module.functions[0];
    let values: Vec<_> = function.body().operations.iter().flat_map(|op| op.results.clone()).collect();
    let mut seen = Vec::new();
    let unfused = Plan::new(&module, function, &values).unwrap();
    let expected = unfused.run_observed(&inputs, &mut |value, _| seen.push(value)).unwrap();
    assert_eq!(seen, values);
    for threads in [1, 2, 5] {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        assert_eq!(pool.install(|| Plan::new(&module, function, &[]).unwrap().run(&inputs).unwrap()), expected);
    }
    let packed = Plan::new(&Module::default(), &network().functions[0], &[]).unwrap();
    assert_eq!(packed.run(&inputs).unwrap(), expected);
}

#[test]
fn a_value_in_a_loop_is_observed_on_each_trip() {
    let text = "func.func @main(%limit: tensor<i32>) {
      %one = stablehlo.constant dense<1> : tensor<i32>
      %0 = stablehlo.while(%i = %one) : tensor<i32> cond {
        %go = stablehlo.compare LT, %i, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %go : tensor<i1>
      } do {
        %next = stablehlo.add %i, %i : tensor<i32>
        stablehlo.return %next : tensor<i32>
      }
      return
    }";
    let module = parse(text.as_bytes()).unwrap();
    let function = &module.functions[0];
    let next = function.operations().into_iter().find(|op| op.stablehlo() == "add").unwrap().results[0];
    let (plan, mut seen) = (Plan::new(&module, function, &[next]).unwrap(), Vec::new());
    plan.run_observed_unordered(&[Tensor::new(&[], vec![9i32])], &mut |_, tensor| seen.push(tensor.integer_at(0)))
        .unwrap();
    assert_eq!(seen, [2, 4, 8, 16]);
}

#[test]
fn samples_are_consumed_in_order_up_to_the_first_error() {
    let mut consumed = Vec::new();
    let work = |index: usize| if index % 20 == 13 { bail!("sample {index}") } else { Ok(index) };
    let error = map_samples(100, work, |_, index| {
        consumed.push(index);
        Ok(())
    })
    .unwrap_err();
    assert_eq!((error.message(), consumed), ("sample 13", (0..13).collect()));
}

proptest! {
    #![proptest_config(seeded(40))]

    /// `i64` takes the plain loop, and the others take the tuned ones.
    #[test]
    fn convolutions_agree_across_types(
        (groups, inputs, outputs) in (1..4usize, 1..4usize, 1..4usize),
        (size, window, stride, low, dilation) in (8..12usize, 1..4usize, 1..3usize, -1..3i64, 1..3usize),
        reverse: bool,
    ) {
        let (input, kernel) = ([2, groups * inputs, size, size], [groups * outputs, inputs, window, 2]);
        let result = |operands: Scalar, sums: Scalar| {
            let [x, w] = [input, kernel].map(|shape| Tensor::from_f32(operands, &shape, whole(shape[0] as u64, shape.iter().product(), 127.0)));
            let text = format!(
                "func.func @main(%x: {0}, %w: {1}) -> tensor<?x?x?x?x{sums}> {{
                  %y = stablehlo.convolution(%x, %w) dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1],
                    window = {{stride = [{stride}, 1], pad = [[{low}, 1], [0, {low}]], rhs_dilate = [1, {dilation}], reverse = [{reverse}, false]}}
                    {{batch_group_count = 1, feature_group_count = {groups}}} : ({0}, {1}) -> tensor<?x?x?x?x{sums}>
                  return %y : tensor<?x?x?x?x{sums}>
                }}", x.ty(), w.ty());
            run(&text, &[x, w])[0].numbers().collect::<Vec<_>>()
        };
        let expected = result(Scalar::I64, Scalar::I64);
        prop_assert_eq!(&result(Scalar::F32, Scalar::F32), &expected);
        prop_assert_eq!(&result(Scalar::I8, Scalar::I32), &expected);
    }
}

#[test]
fn weights_that_stay_quantized_give_the_bits_of_their_floats() {
    let codes = Tensor::from_f32(Scalar::I8, &[70, 90], whole(1, 6300, 127.0));
    let scales: Vec<_> = (0..90).map(|column| format!("{}.5e-2:{}", column + 1, column - 40)).collect();
    let body = |weights: &str| {
        format!(
            "%w = stablehlo.uniform_dequantize {weights} : (!codes) -> tensor<70x90xf32>
            %t = stablehlo.transpose %w, dims = [1, 0] : (tensor<70x90xf32>) -> tensor<90x70xf32>
            %rows = \"stablehlo.gather\"(%t, %ids) <{{slice_sizes = array<i64: 1, 70>, dimension_numbers =
              #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>}}>
              : (tensor<90x70xf32>, tensor<3xi32>) -> tensor<3x70xf32>
            %y = stablehlo.dot %rows, %w : (tensor<3x70xf32>, tensor<70x90xf32>) -> tensor<3x90xf32>
            return %y : tensor<3x90xf32>"
        )
    };
    let module = |weights: &str| {
        format!(
            "!codes = tensor<70x90x!quant.uniform<i8:f32:1, {{{}}}>>
            func.func @main(%ids: tensor<3xi32>, %given: !codes) -> tensor<3x90xf32> {{
              %held = \"stablehlo.constant\"() <{{value = {}}}> : () -> !codes
              {}
            }}",
            scales.join(", "),
            literal(&codes),
            body(weights)
        )
    };
    let inputs = [Tensor::new(&[3], vec![89i32, 0, 17]), codes.clone()];
    assert_eq!(run(&module("%held"), &inputs), run(&module("%given"), &inputs));
}
