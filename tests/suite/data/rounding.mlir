module @jit_rounding attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<40xf32>) -> (tensor<40xf32>, tensor<40xf32>) {
    %0 = stablehlo.convert %arg0 : (tensor<40xf32>) -> tensor<40xbf16>
    %1 = call @cumsum(%0) : (tensor<40xbf16>) -> tensor<40xbf16>
    %2 = stablehlo.convert %1 : (tensor<40xbf16>) -> tensor<40xf32>
    %3 = stablehlo.multiply %arg0, %arg0 : tensor<40xf32>
    %4 = stablehlo.optimization_barrier %3 : tensor<40xf32>
    %5 = stablehlo.negate %4 : tensor<40xf32>
    %6 = stablehlo.fma %arg0, %arg0, %5 : tensor<40xf32>
    return %2, %6 : tensor<40xf32>, tensor<40xf32>
  }
  func.func private @cumsum(%arg0: tensor<40xbf16>) -> tensor<40xbf16> {
    %0 = call @cumsum_0(%arg0) : (tensor<40xbf16>) -> tensor<40xbf16>
    return %0 : tensor<40xbf16>
  }
  func.func private @cumsum_0(%arg0: tensor<40xbf16>) -> tensor<40xbf16> {
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<bf16>
    %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<bf16>) -> tensor<bf16>
    %1 = "stablehlo.reduce_window"(%arg0, %0) <{base_dilations = array<i64: 1>, padding = dense<[[39, 0]]> : tensor<1x2xi64>, window_dilations = array<i64: 1>, window_dimensions = array<i64: 40>, window_strides = array<i64: 1>}> ({
    ^bb0(%arg1: tensor<bf16>, %arg2: tensor<bf16>):
      %2 = stablehlo.add %arg1, %arg2 : tensor<bf16>
      stablehlo.return %2 : tensor<bf16>
    }) : (tensor<40xbf16>, tensor<bf16>) -> tensor<40xbf16>
    return %1 : tensor<40xbf16>
  }
}
