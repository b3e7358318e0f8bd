module attributes {quantize.weights_digest = "f9f8b79ac9c43c6c", quantize.weights_file = "outside.safetensors"} {
  func.func @main(%arg0: tensor<8x32xi8> {quantize.weight = "w0.codes"} loc(#loc0), %arg1: tensor<64xi8> {quantize.weight = "w0.scales"} loc(#loc1), %arg2: tensor<8xf32> {quantize.weight = "w0.units"} loc(#loc2), %arg3: tensor<32xi8> {quantize.weight = "w0.zero_points"} loc(#loc3), %arg4: tensor<8x2xi8> {quantize.weight = "w1.codes"} loc(#loc4), %arg5: tensor<4xf32> {quantize.weight = "w1.scales"} loc(#loc5), %arg6: tensor<2xi8> {quantize.weight = "w1.zero_points"} loc(#loc6), %arg7: tensor<1x64xf32>) -> tensor<1x4xf32> {
    %0 = call @quantize.decode0(%arg0, %arg1, %arg3, %arg2) : (tensor<8x32xi8>, tensor<64xi8>, tensor<32xi8>, tensor<8xf32>) -> tensor<8x64xf32>
    %1 = stablehlo.reshape %0 : (tensor<8x64xf32>) -> tensor<8x8x8xf32>
    %2 = stablehlo.transpose %1, dims = [1, 0, 2] : (tensor<8x8x8xf32>) -> tensor<8x8x8xf32>
    %3 = stablehlo.reshape %2 : (tensor<8x8x8xf32>) -> tensor<64x8xf32>
    %4 = stablehlo.dot %arg7, %3 {quantize.bits = [4], quantize.setting = "w4, groups of 8", quantize.unit = "dot_0"} : (tensor<1x64xf32>, tensor<64x8xf32>) -> tensor<1x8xf32>
    %5 = stablehlo.tanh %4 : tensor<1x8xf32>
    %6 = call @quantize.decode1(%arg4, %arg5, %arg6) : (tensor<8x2xi8>, tensor<4xf32>, tensor<2xi8>) -> tensor<8x4xf32>
    %7 = stablehlo.dot %5, %6 {quantize.bits = [4], quantize.setting = "w4, groups of 8", quantize.unit = "dot_1"} : (tensor<1x8xf32>, tensor<8x4xf32>) -> tensor<1x4xf32>
    return %7 : tensor<1x4xf32>
  }
  func.func private @quantize.decode0(%arg0: tensor<8x32xi8>, %arg1: tensor<64xi8>, %arg2: tensor<32xi8>, %arg3: tensor<8xf32>) -> tensor<8x64xf32> attributes {quantize.decodes = {axes = [1], dequantize = "quant.dcast", fractions = true, layouts = [{packing = "nibbles", type = tensor<8x64xi4>}, {packing = "bytes", type = tensor<64xi16>}, {packing = "nibbles", type = tensor<64xi4>}, {packing = "whole", type = tensor<8xf32>}], pattern = !quant.uniform<i4:f32, 1.000000e+00>}} {
    %0 = stablehlo.broadcast_in_dim %arg0, dims = [0, 1] : (tensor<8x32xi8>) -> tensor<8x32x2xi8>
    %c = stablehlo.constant dense<[4, 0]> : tensor<2xi8>
    %1 = stablehlo.broadcast_in_dim %c, dims = [2] : (tensor<2xi8>) -> tensor<8x32x2xi8>
    %2 = stablehlo.shift_left %0, %1 : tensor<8x32x2xi8>
    %c_0 = stablehlo.constant dense<4> : tensor<i8>
    %3 = stablehlo.broadcast_in_dim %c_0, dims = [] : (tensor<i8>) -> tensor<8x32x2xi8>
    %4 = stablehlo.shift_right_arithmetic %2, %3 : tensor<8x32x2xi8>
    %5 = stablehlo.reshape %4 : (tensor<8x32x2xi8>) -> tensor<8x64xi8>
    %6 = stablehlo.convert %5 : (tensor<8x64xi8>) -> tensor<8x64xf32>
    %7 = stablehlo.broadcast_in_dim %arg2, dims = [0] : (tensor<32xi8>) -> tensor<32x2xi8>
    %c_1 = stablehlo.constant dense<[4, 0]> : tensor<2xi8>
    %8 = stablehlo.broadcast_in_dim %c_1, dims = [1] : (tensor<2xi8>) -> tensor<32x2xi8>
    %9 = stablehlo.shift_left %7, %8 : tensor<32x2xi8>
    %c_2 = stablehlo.constant dense<4> : tensor<i8>
    %10 = stablehlo.broadcast_in_dim %c_2, dims = [] : (tensor<i8>) -> tensor<32x2xi8>
    %11 = stablehlo.shift_right_arithmetic %9, %10 : tensor<32x2xi8>
    %12 = stablehlo.reshape %11 : (tensor<32x2xi8>) -> tensor<64xi8>
    %13 = stablehlo.convert %12 : (tensor<64xi8>) -> tensor<64xf32>
    %14 = stablehlo.broadcast_in_dim %13, dims = [1] : (tensor<64xf32>) -> tensor<8x64xf32>
    %15 = stablehlo.subtract %6, %14 : tensor<8x64xf32>
    %16 = stablehlo.convert %arg1 : (tensor<64xi8>) -> tensor<64xf32>
    %17 = stablehlo.reshape %16 : (tensor<64xf32>) -> tensor<8x8xf32>
    %18 = stablehlo.broadcast_in_dim %arg3, dims = [1] : (tensor<8xf32>) -> tensor<8x8xf32>
    %19 = stablehlo.multiply %17, %18 : tensor<8x8xf32>
    %20 = stablehlo.reshape %19 : (tensor<8x8xf32>) -> tensor<64xf32>
    %21 = stablehlo.broadcast_in_dim %20, dims = [1] : (tensor<64xf32>) -> tensor<8x64xf32>
    %22 = stablehlo.multiply %15, %21 : tensor<8x64xf32>
    return %22 : tensor<8x64xf32>
  }
  func.func private @quantize.decode1(%arg0: tensor<8x2xi8>, %arg1: tensor<4xf32>, %arg2: tensor<2xi8>) -> tensor<8x4xf32> attributes {quantize.decodes = {axes = [1], dequantize = "quant.dcast", layouts = [{packing = "nibbles", type = tensor<8x4xi4>}, {packing = "whole", type = tensor<4xf32>}, {packing = "nibbles", type = tensor<4xi4>}], pattern = !quant.uniform<i4:f32, 1.000000e+00>}} {
    %0 = stablehlo.broadcast_in_dim %arg0, dims = [0, 1] : (tensor<8x2xi8>) -> tensor<8x2x2xi8>
    %c = stablehlo.constant dense<[4, 0]> : tensor<2xi8>
    %1 = stablehlo.broadcast_in_dim %c, dims = [2] : (tensor<2xi8>) -> tensor<8x2x2xi8>
    %2 = stablehlo.shift_left %0, %1 : tensor<8x2x2xi8>
    %c_0 = stablehlo.constant dense<4> : tensor<i8>
    %3 = stablehlo.broadcast_in_dim %c_0, dims = [] : (tensor<i8>) -> tensor<8x2x2xi8>
    %4 = stablehlo.shift_right_arithmetic %2, %3 : tensor<8x2x2xi8>
    %5 = stablehlo.reshape %4 : (tensor<8x2x2xi8>) -> tensor<8x4xi8>
    %6 = stablehlo.convert %5 : (tensor<8x4xi8>) -> tensor<8x4xf32>
    %7 = stablehlo.broadcast_in_dim %arg2, dims = [0] : (tensor<2xi8>) -> tensor<2x2xi8>
    %c_1 = stablehlo.constant dense<[4, 0]> : tensor<2xi8>
    %8 = stablehlo.broadcast_in_dim %c_1, dims = [1] : (tensor<2xi8>) -> tensor<2x2xi8>
    %9 = stablehlo.shift_left %7, %8 : tensor<2x2xi8>
    %c_2 = stablehlo.constant dense<4> : tensor<i8>
    %10 = stablehlo.broadcast_in_dim %c_2, dims = [] : (tensor<i8>) -> tensor<2x2xi8>
    %11 = stablehlo.shift_right_arithmetic %9, %10 : tensor<2x2xi8>
    %12 = stablehlo.reshape %11 : (tensor<2x2xi8>) -> tensor<4xi8>
    %13 = stablehlo.convert %12 : (tensor<4xi8>) -> tensor<4xf32>
    %14 = stablehlo.broadcast_in_dim %13, dims = [1] : (tensor<4xf32>) -> tensor<8x4xf32>
    %15 = stablehlo.subtract %6, %14 : tensor<8x4xf32>
    %16 = stablehlo.broadcast_in_dim %arg1, dims = [1] : (tensor<4xf32>) -> tensor<8x4xf32>
    %17 = stablehlo.multiply %15, %16 : tensor<8x4xf32>
    return %17 : tensor<8x4xf32>
  }
}
#loc0 = loc("w0.codes")
#loc1 = loc("w0.scales")
#loc2 = loc("w0.units")
#loc3 = loc("w0.zero_points")
#loc4 = loc("w1.codes")
#loc5 = loc("w1.scales")
#loc6 = loc("w1.zero_points")
