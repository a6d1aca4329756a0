module @jit_idioms attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<3x3xf32>, %arg1: tensor<2xui32>) -> (tensor<3xi32>, tensor<i32>, tensor<3x2xf32>, tensor<3x3xf32>, tensor<2x3xui32>) {
    %cst = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %0 = stablehlo.reduce(%arg0 init: %cst) applies stablehlo.maximum across dimensions = [0] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3xf32>
    %1 = stablehlo.iota dim = 0 : tensor<3xi32>
    %2 = stablehlo.broadcast_in_dim %0, dims = [1] : (tensor<3xf32>) -> tensor<1x3xf32>
    %3 = stablehlo.broadcast_in_dim %2, dims = [0, 1] : (tensor<1x3xf32>) -> tensor<3x3xf32>
    %4 = stablehlo.compare EQ, %3, %arg0, FLOAT : (tensor<3x3xf32>, tensor<3x3xf32>) -> tensor<3x3xi1>
    %5 = stablehlo.broadcast_in_dim %1, dims = [0] : (tensor<3xi32>) -> tensor<3x3xi32>
    %c = stablehlo.constant dense<2147483647> : tensor<i32>
    %6 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<3xi32>
    %7 = stablehlo.broadcast_in_dim %6, dims = [1] : (tensor<3xi32>) -> tensor<3x3xi32>
    %8 = stablehlo.select %4, %5, %7 : tensor<3x3xi1>, tensor<3x3xi32>
    %c_0 = stablehlo.constant dense<2147483647> : tensor<i32>
    %9 = stablehlo.reduce(%8 init: %c_0) applies stablehlo.minimum across dimensions = [0] : (tensor<3x3xi32>, tensor<i32>) -> tensor<3xi32>
    %cst_1 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %10 = stablehlo.broadcast_in_dim %cst_1, dims = [] : (tensor<f32>) -> tensor<3xf32>
    %11 = stablehlo.transpose %arg0, dims = [1, 0] : (tensor<3x3xf32>) -> tensor<3x3xf32>
    %cst_2 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %12 = stablehlo.broadcast_in_dim %cst_2, dims = [] : (tensor<f32>) -> tensor<3x3xf32>
    %c_3 = stablehlo.constant dense<0> : tensor<i32>
    %13:4 = stablehlo.while(%iterArg = %11, %iterArg_12 = %c_3, %iterArg_13 = %10, %iterArg_14 = %12) : tensor<3x3xf32>, tensor<i32>, tensor<3xf32>, tensor<3x3xf32>
    cond {
      %c_15 = stablehlo.constant dense<3> : tensor<i32>
      %44 = stablehlo.compare LT, %iterArg_12, %c_15, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %44 : tensor<i1>
    } do {
      %44 = func.call @dynamic_index_in_dim(%iterArg, %iterArg_12) : (tensor<3x3xf32>, tensor<i32>) -> tensor<3xf32>
      %45 = stablehlo.convert %iterArg_13 : tensor<3xf32>
      %46 = stablehlo.add %45, %44 : tensor<3xf32>
      %47 = func.call @dynamic_update_index_in_dim(%iterArg_14, %iterArg_13, %iterArg_12) : (tensor<3x3xf32>, tensor<3xf32>, tensor<i32>) -> tensor<3x3xf32>
      %c_15 = stablehlo.constant dense<1> : tensor<i32>
      %48 = stablehlo.add %iterArg_12, %c_15 : tensor<i32>
      stablehlo.return %iterArg, %48, %46, %47 : tensor<3x3xf32>, tensor<i32>, tensor<3xf32>, tensor<3x3xf32>
    }
    %14 = stablehlo.transpose %13#3, dims = [1, 0] : (tensor<3x3xf32>) -> tensor<3x3xf32>
    %15 = stablehlo.reshape %arg0 : (tensor<3x3xf32>) -> tensor<9xf32>
    %16 = call @argmin(%15) : (tensor<9xf32>) -> tensor<i32>
    %17 = stablehlo.slice %arg0 [0:2, 0:3] : (tensor<3x3xf32>) -> tensor<2x3xf32>
    %18 = stablehlo.transpose %arg0, dims = [1, 0] : (tensor<3x3xf32>) -> tensor<3x3xf32>
    %19 = stablehlo.dot_general %17, %18, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<2x3xf32>, tensor<3x3xf32>) -> tensor<2x3xf32>
    %20 = stablehlo.transpose %19, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>
    %21 = stablehlo.slice %arg1 [0:1] : (tensor<2xui32>) -> tensor<1xui32>
    %22 = stablehlo.reshape %21 : (tensor<1xui32>) -> tensor<ui32>
    %23 = stablehlo.slice %arg1 [1:2] : (tensor<2xui32>) -> tensor<1xui32>
    %24 = stablehlo.reshape %23 : (tensor<1xui32>) -> tensor<ui32>
    %25 = stablehlo.iota dim = 0 : tensor<2x3xui64>
    %26 = stablehlo.iota dim = 1 : tensor<2x3xui64>
    %c_4 = stablehlo.constant dense<3> : tensor<ui64>
    %27 = stablehlo.broadcast_in_dim %c_4, dims = [] : (tensor<ui64>) -> tensor<2x3xui64>
    %28 = stablehlo.multiply %27, %25 : tensor<2x3xui64>
    %c_5 = stablehlo.constant dense<1> : tensor<ui64>
    %29 = stablehlo.broadcast_in_dim %c_5, dims = [] : (tensor<ui64>) -> tensor<2x3xui64>
    %30 = stablehlo.multiply %29, %26 : tensor<2x3xui64>
    %31 = stablehlo.add %28, %30 : tensor<2x3xui64>
    %c_6 = stablehlo.constant dense<32> : tensor<ui64>
    %32 = stablehlo.broadcast_in_dim %c_6, dims = [] : (tensor<ui64>) -> tensor<2x3xui64>
    %33 = stablehlo.shift_right_logical %31, %32 : tensor<2x3xui64>
    %34 = stablehlo.convert %31 : (tensor<2x3xui64>) -> tensor<2x3xui32>
    %35 = stablehlo.convert %33 : (tensor<2x3xui64>) -> tensor<2x3xui32>
    %c_7 = stablehlo.constant dense<[13, 15, 26, 6]> : tensor<4xui32>
    %c_8 = stablehlo.constant dense<[17, 29, 16, 24]> : tensor<4xui32>
    %36 = stablehlo.xor %22, %24 : tensor<ui32>
    %c_9 = stablehlo.constant dense<466688986> : tensor<ui32>
    %37 = stablehlo.xor %36, %c_9 : tensor<ui32>
    %38 = stablehlo.broadcast_in_dim %22, dims = [] : (tensor<ui32>) -> tensor<2x3xui32>
    %39 = stablehlo.add %35, %38 : tensor<2x3xui32>
    %40 = stablehlo.broadcast_in_dim %24, dims = [] : (tensor<ui32>) -> tensor<2x3xui32>
    %41 = stablehlo.add %34, %40 : tensor<2x3xui32>
    %c_10 = stablehlo.constant dense<0> : tensor<i32>
    %c_11 = stablehlo.constant dense<0> : tensor<i32>
    %42:9 = stablehlo.while(%iterArg = %c_11, %iterArg_12 = %c_10, %iterArg_13 = %39, %iterArg_14 = %41, %iterArg_15 = %24, %iterArg_16 = %37, %iterArg_17 = %22, %iterArg_18 = %c_7, %iterArg_19 = %c_8) : tensor<i32>, tensor<i32>, tensor<2x3xui32>, tensor<2x3xui32>, tensor<ui32>, tensor<ui32>, tensor<ui32>, tensor<4xui32>, tensor<4xui32>
    cond {
      %c_20 = stablehlo.constant dense<5> : tensor<i32>
      %44 = stablehlo.compare LT, %iterArg, %c_20, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %44 : tensor<i1>
    } do {
      %c_20 = stablehlo.constant dense<1> : tensor<i32>
      %44 = stablehlo.add %iterArg_12, %c_20 : tensor<i32>
      %45 = stablehlo.slice %iterArg_18 [0:1] : (tensor<4xui32>) -> tensor<1xui32>
      %46 = stablehlo.reshape %45 : (tensor<1xui32>) -> tensor<ui32>
      %47 = stablehlo.slice %iterArg_18 [1:2] : (tensor<4xui32>) -> tensor<1xui32>
      %48 = stablehlo.reshape %47 : (tensor<1xui32>) -> tensor<ui32>
      %49 = stablehlo.slice %iterArg_18 [2:3] : (tensor<4xui32>) -> tensor<1xui32>
      %50 = stablehlo.reshape %49 : (tensor<1xui32>) -> tensor<ui32>
      %51 = stablehlo.slice %iterArg_18 [3:4] : (tensor<4xui32>) -> tensor<1xui32>
      %52 = stablehlo.reshape %51 : (tensor<1xui32>) -> tensor<ui32>
      %53 = stablehlo.add %iterArg_13, %iterArg_14 : tensor<2x3xui32>
      %54 = stablehlo.broadcast_in_dim %46, dims = [] : (tensor<ui32>) -> tensor<2x3xui32>
      %55 = stablehlo.shift_left %iterArg_14, %54 : tensor<2x3xui32>
      %c_21 = stablehlo.constant dense<32> : tensor<ui32>
      %56 = stablehlo.subtract %c_21, %46 : tensor<ui32>
      %57 = stablehlo.broadcast_in_dim %56, dims = [] : (tensor<ui32>) -> tensor<2x3xui32>
      %58 = stablehlo.shift_right_logical %iterArg_14, %57 : tensor<2x3xui32>
      %59 = stablehlo.or %55, %58 : tensor<2x3xui32>
      %60 = stablehlo.xor %53, %59 : tensor<2x3xui32>
      %61 = stablehlo.add %53, %60 : tensor<2x3xui32>
      %62 = stablehlo.broadcast_in_dim %48, dims = [] : (tensor<ui32>) -> tensor<2x3xui32>
      %63 = stablehlo.shift_left %60, %62 : tensor<2x3xui32>
      %c_22 = stablehlo.constant dense<32> : tensor<ui32>
      %64 = stablehlo.subtract %c_22, %48 : tensor<ui32>
      %65 = stablehlo.broadcast_in_dim %64, dims = [] : (tensor<ui32>) -> tensor<2x3xui32>
      %66 = stablehlo.shift_right_logical %60, %65 : tensor<2x3xui32>
      %67 = stablehlo.or %63, %66 : tensor<2x3xui32>
      %68 = stablehlo.xor %61, %67 : tensor<2x3xui32>
      %69 = stablehlo.add %61, %68 : tensor<2x3xui32>
      %70 = stablehlo.broadcast_in_dim %50, dims = [] : (tensor<ui32>) -> tensor<2x3xui32>
      %71 = stablehlo.shift_left %68, %70 : tensor<2x3xui32>
      %c_23 = stablehlo.constant dense<32> : tensor<ui32>
      %72 = stablehlo.subtract %c_23, %50 : tensor<ui32>
      %73 = stablehlo.broadcast_in_dim %72, dims = [] : (tensor<ui32>) -> tensor<2x3xui32>
      %74 = stablehlo.shift_right_logical %68, %73 : tensor<2x3xui32>
      %75 = stablehlo.or %71, %74 : tensor<2x3xui32>
      %76 = stablehlo.xor %69, %75 : tensor<2x3xui32>
      %77 = stablehlo.add %69, %76 : tensor<2x3xui32>
      %78 = stablehlo.broadcast_in_dim %52, dims = [] : (tensor<ui32>) -> tensor<2x3xui32>
      %79 = stablehlo.shift_left %76, %78 : tensor<2x3xui32>
      %c_24 = stablehlo.constant dense<32> : tensor<ui32>
      %80 = stablehlo.subtract %c_24, %52 : tensor<ui32>
      %81 = stablehlo.broadcast_in_dim %80, dims = [] : (tensor<ui32>) -> tensor<2x3xui32>
      %82 = stablehlo.shift_right_logical %76, %81 : tensor<2x3xui32>
      %83 = stablehlo.or %79, %82 : tensor<2x3xui32>
      %84 = stablehlo.xor %77, %83 : tensor<2x3xui32>
      %85 = stablehlo.broadcast_in_dim %iterArg_15, dims = [] : (tensor<ui32>) -> tensor<2x3xui32>
      %86 = stablehlo.add %77, %85 : tensor<2x3xui32>
      %87 = stablehlo.broadcast_in_dim %iterArg_16, dims = [] : (tensor<ui32>) -> tensor<2x3xui32>
      %88 = stablehlo.add %84, %87 : tensor<2x3xui32>
      %c_25 = stablehlo.constant dense<1> : tensor<i32>
      %89 = stablehlo.add %iterArg_12, %c_25 : tensor<i32>
      %90 = stablehlo.convert %89 : (tensor<i32>) -> tensor<ui32>
      %91 = stablehlo.broadcast_in_dim %90, dims = [] : (tensor<ui32>) -> tensor<2x3xui32>
      %92 = stablehlo.add %88, %91 : tensor<2x3xui32>
      %c_26 = stablehlo.constant dense<1> : tensor<i32>
      %93 = stablehlo.add %iterArg, %c_26 : tensor<i32>
      stablehlo.return %93, %44, %86, %92, %iterArg_16, %iterArg_17, %iterArg_15, %iterArg_19, %iterArg_18 : tensor<i32>, tensor<i32>, tensor<2x3xui32>, tensor<2x3xui32>, tensor<ui32>, tensor<ui32>, tensor<ui32>, tensor<4xui32>, tensor<4xui32>
    }
    %43 = stablehlo.xor %42#2, %42#3 : tensor<2x3xui32>
    return %9, %16, %20, %14, %43 : tensor<3xi32>, tensor<i32>, tensor<3x2xf32>, tensor<3x3xf32>, tensor<2x3xui32>
  }
  func.func private @dynamic_index_in_dim(%arg0: tensor<3x3xf32>, %arg1: tensor<i32>) -> tensor<3xf32> {
    %c = stablehlo.constant dense<0> : tensor<i32>
    %0 = stablehlo.dynamic_slice %arg0, %arg1, %c, sizes = [1, 3] : (tensor<3x3xf32>, tensor<i32>, tensor<i32>) -> tensor<1x3xf32>
    %1 = stablehlo.reshape %0 : (tensor<1x3xf32>) -> tensor<3xf32>
    return %1 : tensor<3xf32>
  }
  func.func private @dynamic_update_index_in_dim(%arg0: tensor<3x3xf32>, %arg1: tensor<3xf32>, %arg2: tensor<i32>) -> tensor<3x3xf32> {
    %0 = stablehlo.broadcast_in_dim %arg1, dims = [1] : (tensor<3xf32>) -> tensor<1x3xf32>
    %c = stablehlo.constant dense<0> : tensor<i32>
    %1 = stablehlo.dynamic_update_slice %arg0, %0, %arg2, %c : (tensor<3x3xf32>, tensor<1x3xf32>, tensor<i32>, tensor<i32>) -> tensor<3x3xf32>
    return %1 : tensor<3x3xf32>
  }
  func.func private @argmin(%arg0: tensor<9xf32>) -> tensor<i32> {
    %0 = stablehlo.iota dim = 0 : tensor<9xi32>
    %cst = stablehlo.constant dense<0x7F800000> : tensor<f32>
    %c = stablehlo.constant dense<0> : tensor<i32>
    %1:2 = stablehlo.reduce(%arg0 init: %cst), (%0 init: %c) across dimensions = [0] : (tensor<9xf32>, tensor<9xi32>, tensor<f32>, tensor<i32>) -> (tensor<f32>, tensor<i32>)
     reducer(%arg1: tensor<f32>, %arg3: tensor<f32>) (%arg2: tensor<i32>, %arg4: tensor<i32>)  {
      %2 = stablehlo.compare LT, %arg1, %arg3, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %3 = stablehlo.compare NE, %arg1, %arg1, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %4 = stablehlo.or %2, %3 : tensor<i1>
      %5 = stablehlo.compare EQ, %arg1, %arg3, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %6 = stablehlo.compare LT, %arg2, %arg4, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      %7 = stablehlo.and %5, %6 : tensor<i1>
      %8 = stablehlo.or %4, %7 : tensor<i1>
      %9 = stablehlo.select %4, %arg1, %arg3 : tensor<i1>, tensor<f32>
      %10 = stablehlo.select %8, %arg2, %arg4 : tensor<i1>, tensor<i32>
      stablehlo.return %9, %10 : tensor<f32>, tensor<i32>
    }
    return %1#1 : tensor<i32>
  }
}
