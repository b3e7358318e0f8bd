// The weight is turned and takes the factors. The bias, which came first, is multiplied by them.

// PASS: fold
// CHECK: dense<[[2.000000e+00, 3.000000e+01], [4.000000e+00, 4.000000e+01]]>
// CHECK: contracting_dims = [1] x [0]
// CHECK: dense<[2.000000e+00, 1.000000e+01]>
// CHECK: stablehlo.add
// CHECK-NOT: stablehlo.multiply

!t = tensor<1x2xf32>
func.func @main(%x: !t) -> !t {
  %w = stablehlo.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %bias = stablehlo.constant dense<1.0> : !t
  %factors = stablehlo.constant dense<[[2.0, 10.0]]> : !t
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [1] : (!t, tensor<2x2xf32>) -> !t
  %1 = stablehlo.add %0, %bias : !t
  %2 = stablehlo.multiply %1, %factors : !t
  return %2 : !t
}
