// The addition reads codes, and the ReLU goes, since the result's grid starts at zero.

// PASS: fuse-between
// CHECK: stablehlo.add %arg0, %arg0
// CHECK-NOT: stablehlo.maximum
// CHECK-NOT: stablehlo.uniform_dequantize

!t = tensor<2xf32>
!in = tensor<2x!quant.uniform<i8:f32, 0.5>>
!out = tensor<2x!quant.uniform<i8:f32, 0.5:-128>>
func.func @main(%x: !in) -> !out {
  %zero = stablehlo.constant dense<0.0> : !t
  %real = stablehlo.uniform_dequantize %x : (!in) -> !t
  %0 = stablehlo.add %real, %real : !t
  %1 = stablehlo.maximum %0, %zero : !t
  %2 = stablehlo.uniform_quantize %1 : (!t) -> !out
  return %2 : !out
}
