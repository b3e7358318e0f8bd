// Stats ops become cast pairs in their own dialect, before the unit and after it.

// RUN: --preset w8a4 - -o -
// CHECK: quantfork.qcast
// CHECK: !quant.uniform<i4:f32, 0.13329366842905679:-1>
// CHECK: stablehlo.dot
// CHECK: quantfork.qcast
// CHECK: !quant.uniform<i4:f32, 0.61633392969767253:-2>
// CHECK-NOT: quantfork.stats
// CHECK-NOT: stablehlo.constant dense

// RUN: - --cast-dialect quantization | convert - --emit qdq
// CHECK: stablehlo.uniform_quantize %arg0
// CHECK: !quant.uniform<i8:f32, 0.0078408040252386357:-1>
// CHECK-NOT: qcast

// RUN: --preset w8 -
// CHECK: !quant.uniform<i8<-127:127>:f32:1, {0.023622047244094488,0.031496062992125984}>
// CHECK-NOT: qcast
// CHECK-NOT: quantfork.stats

// RUN: convert - --emit qdq
// ERROR: <stdin>:28
// ERROR: needs no samples

func.func @main(%arg0: tensor<?x3xf32>) -> tensor<?x2xf32> {
  %weight = stablehlo.constant dense<[[1.0, -4.0], [-3.0, 0.5], [2.0, 1.5]]> : tensor<3x2xf32>
  %0 = "quantfork.stats"(%arg0) {bitsNum = 8 : i64, layerStats = dense<[-0.999415695, 0.99998933]> : tensor<2xf32>, narrowRange = false} : (tensor<?x3xf32>) -> tensor<?x3xf32>
  %1 = stablehlo.dot %0, %weight : (tensor<?x3xf32>, tensor<3x2xf32>) -> tensor<?x2xf32>
  %2 = "quantfork.stats"(%1) {bitsNum = 8 : i64, layerStats = dense<[-3.6289506, 5.61605835]> : tensor<2xf32>, narrowRange = false} : (tensor<?x2xf32>) -> tensor<?x2xf32>
  return %2 : tensor<?x2xf32>
}
