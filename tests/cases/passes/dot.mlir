// One dot with a bias, on its way to each form.

// PASS: rewrite
// CHECK: quant.qcast
// CHECK: !quant.uniform<i8:f32, 1.000000e+00:-128>
// CHECK: quantize.unit = "dot_0"
// CHECK-NOT: quantfork.stats

// PASS: rewrite respell lower-fused
// CHECK: !quant.uniform<i32:f32:1, {1.000000e+00,2.000000e+00}>
// CHECK: dense<10>
// CHECK: stablehlo.uniform_dequantize

// The offsets are the bias in steps, plus 128 times each column's sum.
// PASS: rewrite respell lower-integer expand-casts
// CHECK: stablehlo.round_nearest_even
// CHECK: (tensor<1x2xi8>, tensor<2x2xi8>) -> tensor<1x2xi32>
// CHECK: dense<[16394, 16266]>
// CHECK-NOT: !quant.uniform

!t = tensor<1x2xf32>
func.func @main(%x: !t) -> !t {
  %w = stablehlo.constant dense<[[127.0, 0.0], [1.0, 254.0]]> : tensor<2x2xf32>
  %bias = stablehlo.constant dense<[[10.0, 20.0]]> : !t
  %seen = "quantfork.stats"(%x) {layerStats = dense<[0.0, 255.0]> : tensor<2xf32>} : (!t) -> !t
  %0 = stablehlo.dot %seen, %w : (!t, tensor<2x2xf32>) -> !t
  %1 = stablehlo.add %0, %bias : !t
  return %1 : !t
}
