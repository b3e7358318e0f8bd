module @jit_arithmetic attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<4x16xf32>) -> (tensor<4x8xf32> {jax.result_info = "result"}) {
    %cst = stablehlo.constant dense<"0xB56EA83D9F6384BD3DAFCA3E9701A93E6623223E4E060DBF551C553C0F062F3ED081803E282F1EBEAB37E93EE203A9BEE75929BE705F6F3E7EED483C3327003F2D0B413D021922BE0150C1BDADAA8BBE068BA3BEA662213E48C7143E1AB4A53ED82D41BEAC34D83E7B2493BD3686C93E1B96DDBDA2483CBEBDC77F3DA806843EB2DF243D38E515BE16ADABBE0465B3BED3AF003ED55D7D3ED73C28BDCA8489BEB17F5F3EF3E3A3BEA18B36BE07FB1E3E500210BF3CD2C53D6AE614BE09CEDF3C67099BBC13F74E3D41B5313E852442BEBDE2B53E48E1393EDDFE573E431A953E629F493E8A15583ED3D09A3C87A0B6BE43490ABDE9FE44BE671CB6BEED53843D758C11BEA2D083BE0F8185BEF76D893DDAA3B73D4946A93E5AFA63BB015B853E6A7DB33EA138933E246117BF82459D3EACE2AD3D8FF8D83D8511BE3DBFF8C33D438AA33D7CC3B7BDC968F3BEAF0EDFBC5FC14DBECB428A3E34D993BD21F5AA3CC77F59BE27B802BE2BF53CBBC620BEBE66F3993D693CD9BCABC597BEA67C19BF6257033EEF5C98BDA2AE07BE85D271BD4982E83E1AFC4BBC7165B13C6758BEBE02DCD23E7EE06A3E5291883E7B44433CE3A96A3EBEECBD3DF6F91C3E79D81BBD5CA8BCBE80B1833EC2ACF7BEF5B175BD586E51BD717C85BEA3F51C3E3B234DBD35ADDFBD5914053E2B02F4BD19CAB13EEBF1B33DC6DBF2BDADDDF8BE7564A7BE"> : tensor<16x8xf32>
    %cst_0 = stablehlo.constant dense<[1.07139564, 0.50640887, 1.27264917, 1.47826576, 1.089870e+00, 0.819681644, 0.687507688, 1.1725266]> : tensor<8xf32>
    %cst_1 = stablehlo.constant dense<[0.6951074, 1.07768786, 1.10223913, 1.46242309, 0.572265267, 0.99997282, 1.24409747, 0.677226722]> : tensor<8xf32>
    %0 = stablehlo.dot_general %arg0, %cst, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<4x16xf32>, tensor<16x8xf32>) -> tensor<4x8xf32>
    %1 = stablehlo.broadcast_in_dim %cst_0, dims = [1] : (tensor<8xf32>) -> tensor<4x8xf32>
    %2 = stablehlo.broadcast_in_dim %cst_1, dims = [1] : (tensor<8xf32>) -> tensor<4x8xf32>
    %3 = stablehlo.fma %0, %1, %2 : tensor<4x8xf32>
    %cst_2 = stablehlo.constant dense<5.000000e-01> : tensor<f32>
    %4 = stablehlo.broadcast_in_dim %cst_2, dims = [] : (tensor<f32>) -> tensor<4x8xf32>
    %5 = stablehlo.multiply %4, %3 : tensor<4x8xf32>
    %6 = stablehlo.negate %3 : tensor<4x8xf32>
    %cst_3 = stablehlo.constant dense<0.707106769> : tensor<f32>
    %7 = stablehlo.broadcast_in_dim %cst_3, dims = [] : (tensor<f32>) -> tensor<4x8xf32>
    %8 = stablehlo.multiply %6, %7 : tensor<4x8xf32>
    %9 = stablehlo.abs %8 : tensor<4x8xf32>
    %cst_4 = stablehlo.constant dense<1.050000e+01> : tensor<f32>
    %10 = stablehlo.broadcast_in_dim %cst_4, dims = [] : (tensor<f32>) -> tensor<4x8xf32>
    %11 = stablehlo.minimum %9, %10 : tensor<4x8xf32>
    %cst_5 = stablehlo.constant dense<4.915200e+04> : tensor<f32>
    %12 = stablehlo.broadcast_in_dim %cst_5, dims = [] : (tensor<f32>) -> tensor<4x8xf32>
    %13 = stablehlo.add %11, %12 : tensor<4x8xf32>
    %cst_6 = stablehlo.constant dense<4.915200e+04> : tensor<f32>
    %14 = stablehlo.broadcast_in_dim %cst_6, dims = [] : (tensor<f32>) -> tensor<4x8xf32>
    %15 = stablehlo.subtract %13, %14 : tensor<4x8xf32>
    %16 = stablehlo.subtract %11, %15 : tensor<4x8xf32>
    %17 = stablehlo.multiply %15, %15 : tensor<4x8xf32>
    %18 = stablehlo.add %11, %15 : tensor<4x8xf32>
    %19 = stablehlo.multiply %16, %18 : tensor<4x8xf32>
    %20 = stablehlo.negate %17 : tensor<4x8xf32>
    %21 = stablehlo.exponential %20 : tensor<4x8xf32>
    %22 = stablehlo.negate %19 : tensor<4x8xf32>
    %cst_7 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %cst_8 = stablehlo.constant dense<0.50005281> : tensor<f32>
    %cst_9 = stablehlo.constant dense<0.166673735> : tensor<f32>
    %23 = stablehlo.broadcast_in_dim %cst_9, dims = [] : (tensor<f32>) -> tensor<4x8xf32>
    %24 = stablehlo.broadcast_in_dim %cst_8, dims = [] : (tensor<f32>) -> tensor<4x8xf32>
    %25 = stablehlo.fma %23, %22, %24 : tensor<4x8xf32>
    %26 = stablehlo.broadcast_in_dim %cst_7, dims = [] : (tensor<f32>) -> tensor<4x8xf32>
    %27 = stablehlo.fma %25, %22, %26 : tensor<4x8xf32>
    %28 = stablehlo.multiply %22, %27 : tensor<4x8xf32>
    %cst_10 = stablehlo.constant dense<2.000000e+00> : tensor<f32>
    %29 = stablehlo.broadcast_in_dim %cst_10, dims = [] : (tensor<f32>) -> tensor<4x8xf32>
    %30 = stablehlo.add %11, %29 : tensor<4x8xf32>
    %cst_11 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %31 = stablehlo.broadcast_in_dim %cst_11, dims = [] : (tensor<f32>) -> tensor<4x8xf32>
    %32 = stablehlo.divide %31, %30 : tensor<4x8xf32>
    %cst_12 = stablehlo.constant dense<0.564175904> : tensor<f32>
    %cst_13 = stablehlo.constant dense<1.12936091> : tensor<f32>
    %cst_14 = stablehlo.constant dense<1.94741154> : tensor<f32>
    %cst_15 = stablehlo.constant dense<3.21784306> : tensor<f32>
    %cst_16 = stablehlo.constant dense<-0.709048152> : tensor<f32>
    %cst_17 = stablehlo.constant dense<17.3069077> : tensor<f32>
    %cst_18 = stablehlo.constant dense<-61.3700523> : tensor<f32>
    %cst_19 = stablehlo.constant dense<71.7574615> : tensor<f32>
    %cst_20 = stablehlo.constant dense<-29.7377338> : tensor<f32>
    %33 = stablehlo.broadcast_in_dim %cst_20, dims = [] : (tensor<f32>) -> tensor<4x8xf32>
    %34 = stablehlo.broadcast_in_dim %cst_19, dims = [] : (tensor<f32>) -> tensor<4x8xf32>
    %35 = stablehlo.fma %33, %32, %34 : tensor<4x8xf32>
    %36 = stablehlo.broadcast_in_dim %cst_18, dims = [] : (tensor<f32>) -> tensor<4x8xf32>
    %37 = stablehlo.fma %35, %32, %36 : tensor<4x8xf32>
    %38 = stablehlo.broadcast_in_dim %cst_17, dims = [] : (tensor<f32>) -> tensor<4x8xf32>
    %39 = stablehlo.fma %37, %32, %38 : tensor<4x8xf32>
    %40 = stablehlo.broadcast_in_dim %cst_16, dims = [] : (tensor<f32>) -> tensor<4x8xf32>
    %41 = stablehlo.fma %39, %32, %40 : tensor<4x8xf32>
    %42 = stablehlo.broadcast_in_dim %cst_15, dims = [] : (tensor<f32>) -> tensor<4x8xf32>
    %43 = stablehlo.fma %41, %32, %42 : tensor<4x8xf32>
    %44 = stablehlo.broadcast_in_dim %cst_14, dims = [] : (tensor<f32>) -> tensor<4x8xf32>
    %45 = stablehlo.fma %43, %32, %44 : tensor<4x8xf32>
    %46 = stablehlo.broadcast_in_dim %cst_13, dims = [] : (tensor<f32>) -> tensor<4x8xf32>
    %47 = stablehlo.fma %45, %32, %46 : tensor<4x8xf32>
    %48 = stablehlo.broadcast_in_dim %cst_12, dims = [] : (tensor<f32>) -> tensor<4x8xf32>
    %49 = stablehlo.fma %47, %32, %48 : tensor<4x8xf32>
    %50 = stablehlo.multiply %32, %49 : tensor<4x8xf32>
    %51 = stablehlo.multiply %50, %28 : tensor<4x8xf32>
    %52 = stablehlo.add %50, %51 : tensor<4x8xf32>
    %53 = stablehlo.multiply %21, %52 : tensor<4x8xf32>
    %cst_21 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %54 = stablehlo.broadcast_in_dim %cst_21, dims = [] : (tensor<f32>) -> tensor<4x8xf32>
    %55 = stablehlo.compare LT, %8, %54, FLOAT : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xi1>
    %cst_22 = stablehlo.constant dense<2.000000e+00> : tensor<f32>
    %56 = stablehlo.broadcast_in_dim %cst_22, dims = [] : (tensor<f32>) -> tensor<4x8xf32>
    %57 = stablehlo.subtract %56, %53 : tensor<4x8xf32>
    %58 = stablehlo.select %55, %57, %53 : tensor<4x8xi1>, tensor<4x8xf32>
    %59 = stablehlo.multiply %5, %58 : tensor<4x8xf32>
    %60 = stablehlo.exp2 %59 : tensor<4x8xf32>
    %cst_23 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %61 = stablehlo.broadcast_in_dim %cst_23, dims = [] : (tensor<f32>) -> tensor<4x8xf32>
    %62 = stablehlo.add %61, %60 : tensor<4x8xf32>
    %63 = stablehlo.log2 %62 : tensor<4x8xf32>
    return %63 : tensor<4x8xf32>
  }
}
