module {
  func.func @main(%arg0: tensor<1x2xf32>) -> tensor<1x2xf32> {
    %cst = stablehlo.constant dense<[[4.000000e-01, -1.000000e+00], [-6.000000e-01, 2.000000e-01]]> : tensor<2x2xf32>
    %cst_0 = stablehlo.constant dense<0.0235294122> : tensor<f32> loc(#loc0)
    %0 = stablehlo.broadcast_in_dim %cst_0, dims = [] : (tensor<f32>) -> tensor<1x2xf32> loc(#loc0)
    %1 = stablehlo.divide %arg0, %0 {quantize.step = "cast"} : tensor<1x2xf32> loc(#loc0)
    %cst_1 = stablehlo.constant dense<-4.300000e+01> : tensor<f32> loc(#loc0)
    %2 = stablehlo.broadcast_in_dim %cst_1, dims = [] : (tensor<f32>) -> tensor<1x2xf32> loc(#loc0)
    %3 = stablehlo.add %1, %2 {quantize.step = "cast"} : tensor<1x2xf32> loc(#loc0)
    %cst_2 = stablehlo.constant dense<-1.280000e+02> : tensor<f32> loc(#loc0)
    %4 = stablehlo.broadcast_in_dim %cst_2, dims = [] : (tensor<f32>) -> tensor<1x2xf32> loc(#loc0)
    %5 = stablehlo.maximum %3, %4 {quantize.step = "cast"} : tensor<1x2xf32> loc(#loc0)
    %cst_3 = stablehlo.constant dense<1.270000e+02> : tensor<f32> loc(#loc0)
    %6 = stablehlo.broadcast_in_dim %cst_3, dims = [] : (tensor<f32>) -> tensor<1x2xf32> loc(#loc0)
    %7 = stablehlo.minimum %5, %6 {quantize.step = "cast"} : tensor<1x2xf32> loc(#loc0)
    %8 = stablehlo.round_nearest_even %7 {quantize.step = "cast"} : tensor<1x2xf32> loc(#loc0)
    %9 = stablehlo.convert %8 {quantize.step = "cast"} : (tensor<1x2xf32>) -> tensor<1x2xi8> loc(#loc0)
    %c = stablehlo.constant dense<[[7, -2], [5, 7]]> : tensor<2x2xi4> loc(#loc0)
    %10 = stablehlo.convert %c : (tensor<2x2xi4>) -> tensor<2x2xi8> loc(#loc0)
    %11 = stablehlo.dot_general %9, %10, contracting_dims = [1] x [0] {quantize.operands = [{range = dense<[-2.000000e+00, 4.000000e+00]> : tensor<2xf32>, type = "i8, scale 2.353e-2, zero point -43"}, {type = "i4, 2 scales"}], quantize.setting = "w4a8", quantize.unit = "dot_0"} : (tensor<1x2xi8>, tensor<2x2xi8>) -> tensor<1x2xi32> loc(#loc0)
    %c_4 = stablehlo.constant dense<[516, 215]> : tensor<2xi32> loc(#loc0)
    %12 = stablehlo.broadcast_in_dim %c_4, dims = [1] : (tensor<2xi32>) -> tensor<1x2xi32> loc(#loc0)
    %13 = stablehlo.add %11, %12 : tensor<1x2xi32> loc(#loc0)
    %14 = stablehlo.convert %13 : (tensor<1x2xi32>) -> tensor<1x2xf32> loc(#loc0)
    %cst_5 = stablehlo.constant dense<[0.00336134457, 3.025210e-03]> : tensor<2xf32> loc(#loc0)
    %15 = stablehlo.broadcast_in_dim %cst_5, dims = [1] : (tensor<2xf32>) -> tensor<1x2xf32> loc(#loc0)
    %16 = stablehlo.multiply %14, %15 {quantize.result = "dot_0"} : tensor<1x2xf32> loc(#loc0)
    %17 = stablehlo.dot %16, %cst {quantize.operands = [{type = "f32"}, {type = "f32"}], quantize.setting = "float: its setting is float", quantize.unit = "dot_1"} : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32> loc(#loc1)
    return %17 : tensor<1x2xf32>
  }
}
#loc0 = loc("hidden")
#loc1 = loc("classifier")
