func.func @main(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %first = stablehlo.constant dense<[[1.0, -0.3], [0.7, 0.9]]> : tensor<2x2xf32>
  %second = stablehlo.constant dense<[[0.4, -1.0], [-0.6, 0.2]]> : tensor<2x2xf32>
  %0 = stablehlo.dot %x, %first : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32> loc("hidden")
  %1 = stablehlo.dot %0, %second : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32> loc("classifier")
  return %1 : tensor<1x2xf32>
}
