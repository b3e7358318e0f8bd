// RUN: -
// ERROR: <stdin>:6
// ERROR: holds the range [2, 1]

func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = "quantfork.stats"(%x) {layerStats = dense<[2.0, 1.0]> : tensor<2xf32>} : (tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}
