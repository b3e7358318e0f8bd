// The smoothing factors move into the gain and the offset of the norm, and the unit records them.

// PASS: absorb
// CHECK: dense<[6.000000e+00, 2.000000e+00]>
// CHECK: dense<[2.000000e+00, 4.000000e+00]>
// CHECK: quantize.input_map
// CHECK-NOT: quantize.step

!t = tensor<1x2xf32>
func.func @main(%x: !t) -> !t {
  %gain = stablehlo.constant dense<[[3.0, 4.0]]> : !t
  %offset = stablehlo.constant dense<[[1.0, 8.0]]> : !t
  %0 = stablehlo.multiply %x, %gain : !t
  %1 = stablehlo.add %0, %offset : !t
  %factors = stablehlo.constant dense<[2.0, 0.5]> : tensor<2xf32>
  %spread = stablehlo.broadcast_in_dim %factors, dims = [1] : (tensor<2xf32>) -> !t
  %2 = stablehlo.multiply %1, %spread {quantize.step = "smoothing"} : !t
  %w = stablehlo.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %3 = stablehlo.dot %2, %w : (!t, tensor<2x2xf32>) -> !t
  return %3 : !t
}
