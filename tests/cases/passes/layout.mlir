// The tanh goes along with the convolution, so the transposes are at the ends.

// PASS: channels-last
// CHECK: dims = [0, 2, 3, 1]
// CHECK: [b, 0, 1, f]x[o, i, 0, 1]->[b, 0, 1, f]
// CHECK: stablehlo.tanh
// CHECK: dims = [0, 3, 1, 2]

// PASS: limit-fusion
// CHECK: stablehlo.reduce
// CHECK: stablehlo.optimization_barrier

!t = tensor<1x2x3x3xf32>
func.func @main(%x: !t) -> (!t, tensor<1x2xf32>) {
  %w = stablehlo.constant dense<0.5> : tensor<2x2x1x1xf32>
  %0 = stablehlo.convolution(%x, %w) dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1], window = {}
    {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (!t, tensor<2x2x1x1xf32>) -> !t
  %1 = stablehlo.tanh %0 : !t
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %2 = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [2, 3] : (!t, tensor<f32>) -> tensor<1x2xf32>
  return %1, %2 : !t, tensor<1x2xf32>
}
