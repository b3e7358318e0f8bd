// Parts are taken one by one. Unknown operations survive, and so do a stats op's ranges per axis.

// RUN: --split-input-file -
// CHECK: !quant.uniform<i8:f32:1, {1.000000e+00:-128,2.000000e+00:127}>
// CHECK: "vendor.op"
// CHECK: flavour = "mint"
// CHECK: // -----
// CHECK: !quant.uniform<i8:f32, 1.000000e+00:-128>

func.func @main(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %0 = "quantfork.stats"(%x) {layerStats = dense<[-510.0, 255.0]> : tensor<2xf32>, axisStats = dense<[[0.0, 255.0], [-510.0, 0.0]]> : tensor<2x2xf32>, axis = 1 : i64} : (tensor<1x2xf32>) -> tensor<1x2xf32>
  %1 = "vendor.op"(%0) {flavour = "mint"} : (tensor<1x2xf32>) -> tensor<1x2xf32>
  return %1 : tensor<1x2xf32>
}

// -----

func.func @main(%x: tensor<2xf16>) -> tensor<2xf16> {
  %0 = "quantfork.stats"(%x) {layerStats = dense<[3.0, 255.0]> : tensor<2xf32>} : (tensor<2xf16>) -> tensor<2xf16>
  return %0 : tensor<2xf16>
}
