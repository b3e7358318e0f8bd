module attributes {quantize.weights_digest = "2a9ef349f6db88fd", quantize.weights_file = "iree.safetensors"} {
  "util.global"() {initial_value = #flow.parameter.named<"model"::"w0"> : tensor<64x8xi8>, sym_name = "w0", sym_visibility = "private", type = tensor<64x8xi8>} : () -> ()
  "util.global"() {initial_value = #flow.parameter.named<"model"::"w1"> : tensor<8x4xi8>, sym_name = "w1", sym_visibility = "private", type = tensor<8x4xi8>} : () -> ()
  func.func @main(%arg0: tensor<1x64xf32>) -> tensor<1x4xf32> attributes {quantize.target = "iree"} {
    %cst = stablehlo.constant dense<0.0286291763> : tensor<f32>
    %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<1x64xf32>
    %1 = stablehlo.divide %arg0, %0 {quantize.step = "cast"} : tensor<1x64xf32>
    %cst_0 = stablehlo.constant dense<-4.000000e+00> : tensor<f32>
    %2 = stablehlo.broadcast_in_dim %cst_0, dims = [] : (tensor<f32>) -> tensor<1x64xf32>
    %3 = stablehlo.add %1, %2 {quantize.step = "cast"} : tensor<1x64xf32>
    %cst_1 = stablehlo.constant dense<-1.280000e+02> : tensor<f32>
    %4 = stablehlo.broadcast_in_dim %cst_1, dims = [] : (tensor<f32>) -> tensor<1x64xf32>
    %5 = stablehlo.maximum %3, %4 {quantize.step = "cast"} : tensor<1x64xf32>
    %cst_2 = stablehlo.constant dense<1.270000e+02> : tensor<f32>
    %6 = stablehlo.broadcast_in_dim %cst_2, dims = [] : (tensor<f32>) -> tensor<1x64xf32>
    %7 = stablehlo.minimum %5, %6 {quantize.step = "cast"} : tensor<1x64xf32>
    %8 = stablehlo.round_nearest_even %7 {quantize.step = "cast"} : tensor<1x64xf32>
    %9 = stablehlo.convert %8 {quantize.step = "cast"} : (tensor<1x64xf32>) -> tensor<1x64xi8>
    %10 = "util.global.load"() {global = @w0} : () -> tensor<64x8xi8>
    %11 = call @quantize.decode0(%10) : (tensor<64x8xi8>) -> tensor<64x8xi8>
    %12 = stablehlo.dot_general %9, %11, contracting_dims = [1] x [0] {quantize.bits = [8, 8], quantize.operands = [{range = dense<[-3.55001783, 3.75042224]> : tensor<2xf32>, step = dense<0.0286291763> : tensor<1xf32>, type = "i8, scale 2.863e-2, zero point -4"}, {type = "i8<-127:127>, 8 scales"}], quantize.setting = "w8a8", quantize.unit = "dot_0"} : (tensor<1x64xi8>, tensor<64x8xi8>) -> tensor<1x8xi32>
    %c = stablehlo.constant dense<[-336, -484, -1708, 148, 128, 1356, -2924, -404]> : tensor<8xi32>
    %13 = stablehlo.broadcast_in_dim %c, dims = [1] : (tensor<8xi32>) -> tensor<1x8xi32>
    %14 = stablehlo.add %12, %13 : tensor<1x8xi32>
    %15 = stablehlo.convert %14 : (tensor<1x8xi32>) -> tensor<1x8xf32>
    %cst_3 = stablehlo.constant dense<[7.63960197E-5, 8.73539975E-5, 6.94942064E-5, 5.60046938E-5, 7.19352974E-5, 6.130470e-05, 6.02403052E-5, 8.09159537E-5]> : tensor<8xf32>
    %16 = stablehlo.broadcast_in_dim %cst_3, dims = [1] : (tensor<8xf32>) -> tensor<1x8xf32>
    %17 = stablehlo.multiply %15, %16 {quantize.result = "dot_0"} : tensor<1x8xf32>
    %18 = stablehlo.tanh %17 : tensor<1x8xf32>
    %cst_4 = stablehlo.constant dense<0.00768104475> : tensor<f32>
    %19 = stablehlo.broadcast_in_dim %cst_4, dims = [] : (tensor<f32>) -> tensor<1x8xf32>
    %20 = stablehlo.divide %18, %19 {quantize.step = "cast"} : tensor<1x8xf32>
    %cst_5 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %21 = stablehlo.broadcast_in_dim %cst_5, dims = [] : (tensor<f32>) -> tensor<1x8xf32>
    %22 = stablehlo.add %20, %21 {quantize.step = "cast"} : tensor<1x8xf32>
    %23 = stablehlo.broadcast_in_dim %cst_1, dims = [] : (tensor<f32>) -> tensor<1x8xf32>
    %24 = stablehlo.maximum %22, %23 {quantize.step = "cast"} : tensor<1x8xf32>
    %25 = stablehlo.broadcast_in_dim %cst_2, dims = [] : (tensor<f32>) -> tensor<1x8xf32>
    %26 = stablehlo.minimum %24, %25 {quantize.step = "cast"} : tensor<1x8xf32>
    %27 = stablehlo.round_nearest_even %26 {quantize.step = "cast"} : tensor<1x8xf32>
    %28 = stablehlo.convert %27 {quantize.step = "cast"} : (tensor<1x8xf32>) -> tensor<1x8xi8>
    %29 = "util.global.load"() {global = @w1} : () -> tensor<8x4xi8>
    %30 = call @quantize.decode1(%29) : (tensor<8x4xi8>) -> tensor<8x4xi8>
    %31 = stablehlo.dot_general %28, %30, contracting_dims = [1] x [0] {quantize.bits = [8, 8], quantize.operands = [{range = dense<[-0.990854799, 0.967811644]> : tensor<2xf32>, step = dense<0.00768104475> : tensor<1xf32>, type = "i8, scale 7.681e-3, zero point 1"}, {type = "i8<-127:127>, 4 scales"}], quantize.setting = "w8a8", quantize.unit = "dot_1"} : (tensor<1x8xi8>, tensor<8x4xi8>) -> tensor<1x4xi32>
    %c_6 = stablehlo.constant dense<[-235, -16, 194, -135]> : tensor<4xi32>
    %32 = stablehlo.broadcast_in_dim %c_6, dims = [1] : (tensor<4xi32>) -> tensor<1x4xi32>
    %33 = stablehlo.add %31, %32 : tensor<1x4xi32>
    %34 = stablehlo.convert %33 : (tensor<1x4xi32>) -> tensor<1x4xf32>
    %cst_7 = stablehlo.constant dense<[4.6215253E-5, 4.0116025E-5, 3.21467742E-5, 3.10450559E-5]> : tensor<4xf32>
    %35 = stablehlo.broadcast_in_dim %cst_7, dims = [1] : (tensor<4xf32>) -> tensor<1x4xf32>
    %36 = stablehlo.multiply %34, %35 {quantize.result = "dot_1"} : tensor<1x4xf32>
    return %36 : tensor<1x4xf32>
  }
  func.func private @quantize.decode0(%arg0: tensor<64x8xi8>) -> tensor<64x8xi8> attributes {quantize.decodes = {layouts = [{packing = "whole", type = tensor<64x8xi8>}]}} {
    return %arg0 : tensor<64x8xi8>
  }
  func.func private @quantize.decode1(%arg0: tensor<8x4xi8>) -> tensor<8x4xi8> attributes {quantize.decodes = {layouts = [{packing = "whole", type = tensor<8x4xi8>}]}} {
    return %arg0 : tensor<8x4xi8>
  }
}
