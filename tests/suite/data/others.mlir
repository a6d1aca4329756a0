module @jit_others attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func @top_k_lt_f32_comparator(%arg0: tensor<f32>, %arg1: tensor<f32>, %arg2: tensor<i32>, %arg3: tensor<i32>) -> tensor<i1> {
    %0 = stablehlo.compare LT, %arg0, %arg1 : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %0 : tensor<i1>
  }
  func.func public @main(%arg0: tensor<6x4xf32>, %arg1: tensor<3x4x2xf32>, %arg2: tensor<3xi32>) -> (tensor<6x2xf32>, tensor<3x4x2xf32>, tensor<6x4xf32>, tensor<6x2xf32>, tensor<6x2xi32>) {
    %0 = "chlo.ragged_dot"(%arg0, %arg1, %arg2) <{precision_config = [#chlo<precision DEFAULT>, #chlo<precision DEFAULT>], ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>}> : (tensor<6x4xf32>, tensor<3x4x2xf32>, tensor<3xi32>) -> tensor<6x2xf32>
    %1 = "chlo.ragged_dot"(%arg0, %0, %arg2) <{precision_config = [#chlo<precision DEFAULT>, #chlo<precision DEFAULT>], ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [0], rhs_contracting_dimensions = [0], lhs_ragged_dimensions = [0]>}> : (tensor<6x4xf32>, tensor<6x2xf32>, tensor<3xi32>) -> tensor<3x4x2xf32>
    %2 = call @cumsum(%arg0) : (tensor<6x4xf32>) -> tensor<6x4xf32>
    %3 = stablehlo.iota dim = 1 : tensor<6x4xi32>
    %c = stablehlo.constant dense<-1> : tensor<i32>
    %cst = stablehlo.constant dense<0x7F800000> : tensor<f32>
    %4:2 = stablehlo.custom_call @ApproxTopK(%arg0, %3, %cst, %c) {backend_config = "", called_computations = [@top_k_lt_f32_comparator], mhlo.backend_config = {aggregate_to_topk = true, is_fallback = true, recall_target = 0.949999988 : f32, reduction_dim = 1 : i64, reduction_input_size_override = -1 : i64, top_k = 2 : i64}} : (tensor<6x4xf32>, tensor<6x4xi32>, tensor<f32>, tensor<i32>) -> (tensor<6x2xf32>, tensor<6x2xi32>)
    return %0, %1, %2, %4#0, %4#1 : tensor<6x2xf32>, tensor<3x4x2xf32>, tensor<6x4xf32>, tensor<6x2xf32>, tensor<6x2xi32>
  }
  func.func private @cumsum(%arg0: tensor<6x4xf32>) -> tensor<6x4xf32> {
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<6xf32>
    %1:2 = chlo.scan(%arg0) inits (%0) dimension=1  attributes {is_associative = true, is_reverse = false} {
    ^bb0(%input: tensor<6xf32>, %carry: tensor<6xf32>):
      %2 = stablehlo.add %input, %carry : tensor<6xf32>
      stablehlo.return %2, %2 : tensor<6xf32>, tensor<6xf32>
    } : (tensor<6x4xf32>, tensor<6xf32>) -> (tensor<6x4xf32>, tensor<6xf32>)
    return %1#0 : tensor<6x4xf32>
  }
}
