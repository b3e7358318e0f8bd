#loc = loc(unknown)
#loc1 = loc("x")
#loc6 = loc("cumsum")
#loc8 = loc("cumsum:"(#loc6))
module @jit_running_sum attributes {jax.uses_shape_polymorphism = false, mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<4x16xf32> loc("x")) -> (tensor<4x8xf32> {jax.result_info = "result"}) {
    %cst = stablehlo.constant dense<"0xB56EA83D9F6384BD3DAFCA3E9701A93E6623223E4E060DBF551C553C0F062F3ED081803E282F1EBEAB37E93EE203A9BEE75929BE705F6F3E7EED483C3327003F2D0B413D021922BE0150C1BDADAA8BBE068BA3BEA662213E48C7143E1AB4A53ED82D41BEAC34D83E7B2493BD3686C93E1B96DDBDA2483CBEBDC77F3DA806843EB2DF243D38E515BE16ADABBE0465B3BED3AF003ED55D7D3ED73C28BDCA8489BEB17F5F3EF3E3A3BEA18B36BE07FB1E3E500210BF3CD2C53D6AE614BE09CEDF3C67099BBC13F74E3D41B5313E852442BEBDE2B53E48E1393EDDFE573E431A953E629F493E8A15583ED3D09A3C87A0B6BE43490ABDE9FE44BE671CB6BEED53843D758C11BEA2D083BE0F8185BEF76D893DDAA3B73D4946A93E5AFA63BB015B853E6A7DB33EA138933E246117BF82459D3EACE2AD3D8FF8D83D8511BE3DBFF8C33D438AA33D7CC3B7BDC968F3BEAF0EDFBC5FC14DBECB428A3E34D993BD21F5AA3CC77F59BE27B802BE2BF53CBBC620BEBE66F3993D693CD9BCABC597BEA67C19BF6257033EEF5C98BDA2AE07BE85D271BD4982E83E1AFC4BBC7165B13C6758BEBE02DCD23E7EE06A3E5291883E7B44433CE3A96A3EBEECBD3DF6F91C3E79D81BBD5CA8BCBE80B1833EC2ACF7BEF5B175BD586E51BD717C85BEA3F51C3E3B234DBD35ADDFBD5914053E2B02F4BD19CAB13EEBF1B33DC6DBF2BDADDDF8BE7564A7BE"> : tensor<16x8xf32> loc(#loc2)
    %0 = stablehlo.dot_general %arg0, %cst, contracting_dims = [1] x [0] : (tensor<4x16xf32>, tensor<16x8xf32>) -> tensor<4x8xf32> loc(#loc3)
    %1 = call @cumsum(%0) : (tensor<4x8xf32>) -> tensor<4x8xf32> loc(#loc4)
    return %1 : tensor<4x8xf32> loc(#loc2)
  } loc(#loc)
  func.func private @cumsum(%arg0: tensor<4x8xf32> loc(unknown)) -> tensor<4x8xf32> {
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32> loc(#loc6)
    %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<4xf32> loc(#loc6)
    %1:2 = stablehlo.composite "chlo.scan" %arg0, %0 ({
    ^bb0(%arg1: tensor<4xf32> loc("cumsum:"(#loc6)), %arg2: tensor<4xf32> loc("cumsum:"(#loc6))):
      %2 = stablehlo.add %arg1, %arg2 : tensor<4xf32> loc(#loc6)
      stablehlo.return %2, %2 : tensor<4xf32>, tensor<4xf32> loc(#loc6)
    }) {composite_attributes = {dimension = 1 : i64, is_associative = true, is_reverse = false, operandSegmentSizes = array<i32: 1, 1>, resultSegmentSizes = array<i32: 1, 1>}, decomposition = @chlo.scan.impl, version = 1 : i32} : (tensor<4x8xf32>, tensor<4xf32>) -> (tensor<4x8xf32>, tensor<4xf32>) loc(#loc6)
    return %1#0 : tensor<4x8xf32> loc(#loc)
  } loc(#loc7)
  func.func private @chlo.scan.impl(%arg0: tensor<4x8xf32> loc("cumsum"), %arg1: tensor<4xf32> loc("cumsum")) -> (tensor<4x8xf32>, tensor<4xf32>) {
    %c = stablehlo.constant dense<1> : tensor<i64> loc(#loc)
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32> loc(#loc6)
    %c_0 = stablehlo.constant dense<0> : tensor<i64> loc(#loc)
    %0 = stablehlo.get_dimension_size %arg0, dim = 1 : (tensor<4x8xf32>) -> tensor<i32> loc(#loc6)
    %1 = stablehlo.convert %0 : (tensor<i32>) -> tensor<i64> loc(#loc6)
    %2 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<4x8xf32> loc(#loc6)
    %3:3 = stablehlo.while(%iterArg = %c_0, %iterArg_1 = %arg1, %iterArg_2 = %2) : tensor<i64>, tensor<4xf32>, tensor<4x8xf32>
    cond {
      %4 = stablehlo.compare LT, %iterArg, %1 : (tensor<i64>, tensor<i64>) -> tensor<i1> loc(#loc6)
      stablehlo.return %4 : tensor<i1> loc(#loc6)
    } do {
      %4 = stablehlo.dynamic_slice %arg0, %c_0, %iterArg, sizes = [4, 1] : (tensor<4x8xf32>, tensor<i64>, tensor<i64>) -> tensor<4x1xf32> loc(#loc6)
      %5 = stablehlo.reshape %4 : (tensor<4x1xf32>) -> tensor<4xf32> loc(#loc6)
      %6 = stablehlo.add %5, %iterArg_1 : tensor<4xf32> loc(#loc6)
      %7 = stablehlo.reshape %6 : (tensor<4xf32>) -> tensor<4x1xf32> loc(#loc6)
      %8 = stablehlo.dynamic_update_slice %iterArg_2, %7, %c_0, %iterArg : (tensor<4x8xf32>, tensor<4x1xf32>, tensor<i64>, tensor<i64>) -> tensor<4x8xf32> loc(#loc6)
      %9 = stablehlo.add %iterArg, %c : tensor<i64> loc(#loc6)
      stablehlo.return %9, %6, %8 : tensor<i64>, tensor<4xf32>, tensor<4x8xf32> loc(#loc6)
    } loc(#loc6)
    return %3#2, %3#1 : tensor<4x8xf32>, tensor<4xf32> loc(#loc6)
  } loc(#loc6)
} loc(#loc)
#loc2 = loc("jit(running_sum)")
#loc3 = loc("jit(running_sum)/dot_general")
#loc4 = loc("jit(running_sum)/jit(cumsum)")
#loc5 = loc("jit(running_sum)/jit")
#loc7 = loc("jit:"(#loc5))
