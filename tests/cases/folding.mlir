// A transpose, a multiplication by one and a factor per channel all end up in the weight. One
// function serves two layers, and each gets its own.

// RUN: --preset w8 -
// CHECK: !quant.uniform<i8<-127:127>:f32:1, {2.000000e+00,1.250000e-01}>
// CHECK: quantize.unit = "dot_0"
// CHECK: !quant.uniform<i8<-127:127>:f32:1, {4.000000e+00,5.000000e-01}>
// CHECK: quantize.unit = "dot_1"
// CHECK-NOT: stablehlo.transpose
// CHECK-NOT: stablehlo.multiply
// CHECK-NOT: call

func.func @main(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %first = stablehlo.constant dense<[[127.0, 1.0], [-2.0, 31.75]]> : tensor<2x2xf32>
  %second = stablehlo.constant dense<[[3.0, -254.0], [127.0, 4.0]]> : tensor<2x2xf32>
  %0 = call @layer(%x, %first) : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32>
  %1 = call @layer(%0, %second) : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32>
  return %1 : tensor<1x2xf32>
}

func.func private @layer(%x: tensor<1x2xf32>, %weight: tensor<2x2xf32>) -> tensor<1x2xf32> {
  %one = stablehlo.constant dense<1.0> : tensor<1x2xf32>
  %factors = stablehlo.constant dense<[[2.0, 0.5]]> : tensor<1x2xf32>
  %0 = stablehlo.transpose %weight, dims = [1, 0] : (tensor<2x2xf32>) -> tensor<2x2xf32>
  %1 = stablehlo.dot %x, %0 : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32>
  %2 = stablehlo.multiply %1, %one : tensor<1x2xf32>
  %3 = stablehlo.multiply %2, %factors : tensor<1x2xf32>
  return %3 : tensor<1x2xf32>
}
