// PASS: remove-identities
// CHECK: stablehlo.multiply %arg0, %arg0
// CHECK-NOT: stablehlo.constant
// CHECK-NOT: stablehlo.reshape

func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %one = stablehlo.constant dense<1.0> : tensor<2xf32>
  %0 = stablehlo.multiply %one, %x : tensor<2xf32>
  %1 = stablehlo.reshape %0 : (tensor<2xf32>) -> tensor<2xf32>
  %2 = stablehlo.multiply %1, %x : tensor<2xf32>
  return %2 : tensor<2xf32>
}
