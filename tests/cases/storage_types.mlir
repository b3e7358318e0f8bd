// The storage type that each form gives 4-bit weights and 16-bit activations.

// RUN: --preset w4a8 - --emit fused
// CHECK: !quant.uniform<i8<-8:7>:f32:1,
// CHECK: !quant.uniform<i32:f32:1,

// RUN: --preset w8a16 - --emit fused
// CHECK: !quant.uniform<i16<-127:127>:f32:1,

// RUN: --preset w8 - --emit fused
// CHECK: (tensor<1x4xf32>, tensor<4x2x!quant.uniform<i8<-127:127>
// CHECK-NOT: uniform_dequantize

// RUN: --preset w4a8 - --emit integer
// CHECK: tensor<4x2xi4>
// CHECK: (tensor<1x4xi8>, tensor<4x2xi8>) -> tensor<1x2xi32>
// CHECK-NOT: !quant

// RUN: --preset w4 --group-size 2 - --emit qdq
// CHECK: tensor<2x4x!quant.uniform<i4:f32:1,

// RUN: --preset w4a4 - --target litert
// ERROR: --preset w4a8

// RUN: - | convert - --target litert
// ERROR: --full-integer

func.func @main(%x: tensor<1x4xf32>) -> tensor<1x2xf32> {
  %weight = stablehlo.constant dense<[[1.0, -4.0], [-3.0, 0.5], [2.0, 1.5], [0.25, 1.0]]> : tensor<4x2xf32>
  %0 = "quantfork.stats"(%x) {layerStats = dense<[0.0, 2.55]> : tensor<2xf32>} : (tensor<1x4xf32>) -> tensor<1x4xf32>
  %1 = stablehlo.dot %0, %weight : (tensor<1x4xf32>, tensor<4x2xf32>) -> tensor<1x2xf32>
  return %1 : tensor<1x2xf32>
}
