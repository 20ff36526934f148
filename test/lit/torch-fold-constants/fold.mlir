// RUN: torchopt %s --torch-fold-constants=max-bytes=8192 --check-numerics -mlir-pass-statistics 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=STATS < %t
// RUN: not grep 'could not check' %t
// STATS-DAG: 7 folded

// CHECK-LABEL: func.func @transposed_resource(
// CHECK: tensor<3x2xf32>
// CHECK-NOT: torch.aten
// CHECK: return
func.func @transposed_resource() -> !torch.vtensor<[3,2],f32> {
  %int0 = torch.constant.int 0
  %int1 = torch.constant.int 1
  %0 = torch.vtensor.literal(dense_resource<weight> : tensor<2x3xf32>) : !torch.vtensor<[2,3],f32>
  %1 = torch.aten.transpose.int %0, %int0, %int1 : !torch.vtensor<[2,3],f32>, !torch.int, !torch.int -> !torch.vtensor<[3,2],f32>
  return %1 : !torch.vtensor<[3,2],f32>
}

// CHECK-LABEL: func.func @batch_norm_statistics(
// CHECK: tensor<3x1xf32>
// CHECK-NOT: torch.aten
// CHECK: return
func.func @batch_norm_statistics() -> !torch.vtensor<[3,1],f32> {
  %float1.000000e-05 = torch.constant.float 1.000000e-05
  %int1 = torch.constant.int 1
  %int-1 = torch.constant.int -1
  %0 = torch.vtensor.literal(dense<2.0> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %1 = torch.aten.add.Scalar %0, %float1.000000e-05, %int1 : !torch.vtensor<[3],f32>, !torch.float, !torch.int -> !torch.vtensor<[3],f32>
  %2 = torch.aten.sqrt %1 : !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
  %3 = torch.aten.reciprocal %2 : !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
  %4 = torch.aten.unsqueeze %3, %int-1 : !torch.vtensor<[3],f32>, !torch.int -> !torch.vtensor<[3,1],f32>
  return %4 : !torch.vtensor<[3,1],f32>
}

// CHECK-LABEL: func.func @splat_stays_splat(
// CHECK: dense<6.000000e+00> : tensor<30x40xf32>
// CHECK-NOT: torch.aten
// CHECK: return
func.func @splat_stays_splat() -> !torch.vtensor<[30,40],f32> {
  %int1 = torch.constant.int 1
  %int0 = torch.constant.int 0
  %0 = torch.prim.ListConstruct %int1, %int0 : (!torch.int, !torch.int) -> !torch.list<int>
  %int3 = torch.constant.int 3
  %1 = torch.vtensor.literal(dense<2.0> : tensor<40x30xf32>) : !torch.vtensor<[40,30],f32>
  %2 = torch.aten.permute %1, %0 : !torch.vtensor<[40,30],f32>, !torch.list<int> -> !torch.vtensor<[30,40],f32>
  %3 = torch.aten.mul.Scalar %2, %int3 : !torch.vtensor<[30,40],f32>, !torch.int -> !torch.vtensor<[30,40],f32>
  return %3 : !torch.vtensor<[30,40],f32>
}

// CHECK-LABEL: func.func @integers_wrap(
// CHECK: dense<[-56, 0]>
// CHECK-NOT: torch.aten
// CHECK: return
func.func @integers_wrap() -> !torch.vtensor<[2],si8> {
  %int2 = torch.constant.int 2
  %0 = torch.vtensor.literal(dense<[100, -128]> : tensor<2xsi8>) : !torch.vtensor<[2],si8>
  %1 = torch.aten.mul.Scalar %0, %int2 : !torch.vtensor<[2],si8>, !torch.int -> !torch.vtensor<[2],si8>
  return %1 : !torch.vtensor<[2],si8>
}

// CHECK-LABEL: func.func @nan_and_infinity(
// CHECK: dense<[0x{{[7F]}}FC00000, 0x7F800000, 0xFF800000]>
// CHECK-NOT: torch.aten
// CHECK: return
func.func @nan_and_infinity() -> !torch.vtensor<[3],f32> {
  %int0 = torch.constant.int 0
  %0 = torch.vtensor.literal(dense<[0.0, 1.0, -1.0]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %1 = torch.aten.div.Scalar %0, %int0 : !torch.vtensor<[3],f32>, !torch.int -> !torch.vtensor<[3],f32>
  return %1 : !torch.vtensor<[3],f32>
}

// CHECK-LABEL: func.func @small_range(
// CHECK: dense<[false, false, true, true]>
// CHECK-NOT: torch.aten
// CHECK: return
func.func @small_range() -> !torch.vtensor<[4],i1> {
  %int0 = torch.constant.int 0
  %int4 = torch.constant.int 4
  %int1 = torch.constant.int 1
  %none = torch.constant.none
  %int2 = torch.constant.int 2
  %0 = torch.aten.arange.start_step %int0, %int4, %int1, %none, %none, %none, %none : !torch.int, !torch.int, !torch.int, !torch.none, !torch.none, !torch.none, !torch.none -> !torch.vtensor<[4],si64>
  %1 = torch.aten.ge.Scalar %0, %int2 : !torch.vtensor<[4],si64>, !torch.int -> !torch.vtensor<[4],i1>
  return %1 : !torch.vtensor<[4],i1>
}

// CHECK-LABEL: func.func @number(
// CHECK: torch.aten.mul.Scalar %arg0, %int5
func.func @number(%arg0: !torch.vtensor<[3],f32>) -> !torch.vtensor<[3],f32> {
  %0 = torch.vtensor.literal(dense<[7, 5]> : tensor<2xsi64>) : !torch.vtensor<[2],si64>
  %1 = torch.aten.min %0 : !torch.vtensor<[2],si64> -> !torch.vtensor<[],si64>
  %2 = torch.aten.Int.Tensor %1 : !torch.vtensor<[],si64> -> !torch.int
  %3 = torch.aten.mul.Scalar %arg0, %2 : !torch.vtensor<[3],f32>, !torch.int -> !torch.vtensor<[3],f32>
  return %3 : !torch.vtensor<[3],f32>
}

// From here on, the pass must change nothing.

// CHECK-LABEL: func.func @small_to_large(
// CHECK: torch.aten.broadcast_to
func.func @small_to_large() -> !torch.vtensor<[100,4],f32> {
  %int100 = torch.constant.int 100
  %int4 = torch.constant.int 4
  %0 = torch.prim.ListConstruct %int100, %int4 : (!torch.int, !torch.int) -> !torch.list<int>
  %1 = torch.vtensor.literal(dense<[-1.75, 1.0, 0.5, 0.25]> : tensor<4xf32>) : !torch.vtensor<[4],f32>
  %2 = torch.aten.broadcast_to %1, %0 : !torch.vtensor<[4],f32>, !torch.list<int> -> !torch.vtensor<[100,4],f32>
  return %2 : !torch.vtensor<[100,4],f32>
}

// CHECK-LABEL: func.func @outer_sum(
// CHECK: torch.aten.add
func.func @outer_sum() -> !torch.vtensor<[10,10],f32> {
  %int1 = torch.constant.int 1
  %0 = torch.vtensor.literal(dense<[[1.25], [0.25], [-1.5], [1.0], [1.25], [-1.75], [1.75], [-0.5], [1.25], [-1.25]]> : tensor<10x1xf32>) : !torch.vtensor<[10,1],f32>
  %1 = torch.vtensor.literal(dense<[-0.75, 0.5, -2.0, -1.5, -1.0, -0.5, 0.5, 1.75, -2.0, 2.0]> : tensor<10xf32>) : !torch.vtensor<[10],f32>
  %2 = torch.aten.add.Tensor %0, %1, %int1 : !torch.vtensor<[10,1],f32>, !torch.vtensor<[10],f32>, !torch.int -> !torch.vtensor<[10,10],f32>
  return %2 : !torch.vtensor<[10,10],f32>
}

// CHECK-LABEL: func.func @splat_to_dense(
// CHECK: torch.aten.mul
func.func @splat_to_dense() -> !torch.vtensor<[100,4],f32> {
  %0 = torch.vtensor.literal(dense<2.0> : tensor<100x4xf32>) : !torch.vtensor<[100,4],f32>
  %1 = torch.vtensor.literal(dense<[-0.25, -1.75, -1.75, 0.25]> : tensor<4xf32>) : !torch.vtensor<[4],f32>
  %2 = torch.aten.mul.Tensor %0, %1 : !torch.vtensor<[100,4],f32>, !torch.vtensor<[4],f32> -> !torch.vtensor<[100,4],f32>
  return %2 : !torch.vtensor<[100,4],f32>
}

// CHECK-LABEL: func.func @large_fill(
// CHECK: torch.aten.full
func.func @large_fill() -> !torch.vtensor<[100,4],f32> {
  %int100 = torch.constant.int 100
  %int4 = torch.constant.int 4
  %0 = torch.prim.ListConstruct %int100, %int4 : (!torch.int, !torch.int) -> !torch.list<int>
  %float1.500000e00 = torch.constant.float 1.5
  %none = torch.constant.none
  %1 = torch.aten.full %0, %float1.500000e00, %none, %none, %none, %none : !torch.list<int>, !torch.float, !torch.none, !torch.none, !torch.none, !torch.none -> !torch.vtensor<[100,4],f32>
  return %1 : !torch.vtensor<[100,4],f32>
}

// CHECK-LABEL: func.func @widened_weight(
// CHECK: torch.aten.to.dtype
func.func @widened_weight() -> !torch.vtensor<[70],f32> {
  %int6 = torch.constant.int 6
  %false = torch.constant.bool false
  %none = torch.constant.none
  %0 = torch.vtensor.literal(dense<[-1, -7, -8, -8, 1, -6, 3, -2, -3, -7, -3, -4, -5, 4, 1, -7, -7, -4, -1, -1, -3, 3, 3, -5, -2, -5, 2, -8, -1, -6, -6, -1, -8, 8, 8, -3, -4, 4, -5, -4, -1, 6, -7, 6, -4, -4, -3, -3, 2, 1, -2, -2, 2, -3, 8, -5, 6, 7, -7, -4, -5, -7, 4, -7, 7, 7, 7, -7, -3, -7]> : tensor<70xsi8>) : !torch.vtensor<[70],si8>
  %1 = torch.aten.to.dtype %0, %int6, %false, %false, %none : !torch.vtensor<[70],si8>, !torch.int, !torch.bool, !torch.bool, !torch.none -> !torch.vtensor<[70],f32>
  return %1 : !torch.vtensor<[70],f32>
}

// CHECK-LABEL: func.func @over_the_limit(
// CHECK: torch.aten.transpose
func.func @over_the_limit() -> !torch.vtensor<[30,100],f32> {
  %int0 = torch.constant.int 0
  %int1 = torch.constant.int 1
  %0 = torch.vtensor.literal(dense<2.0> : tensor<100x30xf32>) : !torch.vtensor<[100,30],f32>
  %1 = torch.aten.transpose.int %0, %int0, %int1 : !torch.vtensor<[100,30],f32>, !torch.int, !torch.int -> !torch.vtensor<[30,100],f32>
  return %1 : !torch.vtensor<[30,100],f32>
}

// CHECK-LABEL: func.func @not_constant(
// CHECK: torch.aten.mul
func.func @not_constant(%arg0: !torch.vtensor<[3],f32>) -> !torch.vtensor<[3],f32> {
  %0 = torch.vtensor.literal(dense<[-2.0, 1.0, -2.0]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %1 = torch.aten.mul.Tensor %0, %arg0 : !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
  return %1 : !torch.vtensor<[3],f32>
}

// CHECK-LABEL: func.func @undefined_cast(
// CHECK: torch.aten.to.dtype
func.func @undefined_cast() -> !torch.vtensor<[2],si32> {
  %int3 = torch.constant.int 3
  %false = torch.constant.bool false
  %none = torch.constant.none
  %0 = torch.vtensor.literal(dense<[1.0, 3.000000e+10]> : tensor<2xf32>) : !torch.vtensor<[2],f32>
  %1 = torch.aten.to.dtype %0, %int3, %false, %false, %none : !torch.vtensor<[2],f32>, !torch.int, !torch.bool, !torch.bool, !torch.none -> !torch.vtensor<[2],si32>
  return %1 : !torch.vtensor<[2],si32>
}

// CHECK-LABEL: func.func @half_arithmetic(
// CHECK: torch.aten.add
func.func @half_arithmetic() -> !torch.vtensor<[3],f16> {
  %float7.000000e04 = torch.constant.float 7.000000e+04
  %int1 = torch.constant.int 1
  %0 = torch.vtensor.literal(dense<[-1.75, -0.25, -0.5]> : tensor<3xf16>) : !torch.vtensor<[3],f16>
  %1 = torch.aten.add.Scalar %0, %float7.000000e04, %int1 : !torch.vtensor<[3],f16>, !torch.float, !torch.int -> !torch.vtensor<[3],f16>
  return %1 : !torch.vtensor<[3],f16>
}

{-#
  dialect_resources: {
    builtin: {
      weight: "0x04000000000000000000803F0000004000004040000080400000A040"
    }
  }
#-}
