// PASS: fold-casts
// CHECK: dense<[[2, -4]]>
// CHECK-NOT: quant.qcast

// PASS: fold-products
// CHECK: dense<[[-5.000000e+00, -6.000000e+00]]>
// CHECK-NOT: stablehlo.dot

!t = tensor<1x2xf32>
!q = tensor<1x2x!quant.uniform<i8:f32, 0.5>>
func.func @main() -> (!t, !t) {
  %row = stablehlo.constant dense<[[1.0, -2.0]]> : !t
  %w = stablehlo.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %codes = "quant.qcast"(%row) : (!t) -> !q
  %real = "quant.dcast"(%codes) : (!q) -> !t
  %product = stablehlo.dot %row, %w : (!t, tensor<2x2xf32>) -> !t
  return %real, %product : !t, !t
}
