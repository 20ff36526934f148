// RUN: torchopt %s --torch-share-weights --check-numerics -mlir-pass-statistics 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=STATS < %t
// RUN: not grep 'could not check' %t
// STATS-DAG: 3 shared
// STATS-DAG: 1 dropped

// CHECK-LABEL: func.func @resource_and_dense(
// CHECK: %[[W:.*]] = torch.vtensor.literal
// CHECK-NOT: torch.vtensor.literal
// CHECK: return %[[W]], %[[W]]
func.func @resource_and_dense() -> (!torch.vtensor<[3],f32>, !torch.vtensor<[3],f32>) {
  %0 = torch.vtensor.literal(dense_resource<first> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %1 = torch.vtensor.literal(dense<[1.0, 2.0, 3.0]> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  return %0, %1 : !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32>
}

// CHECK-LABEL: func.func @in_another_function(
// CHECK: dense_resource<first>
func.func @in_another_function() -> !torch.vtensor<[3],f32> {
  %0 = torch.vtensor.literal(dense_resource<second> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  return %0 : !torch.vtensor<[3],f32>
}

// CHECK-LABEL: func.func @in_a_branch(
// CHECK: torch.vtensor.literal
// CHECK: torch.prim.If
// CHECK-NOT: torch.vtensor.literal
// CHECK: return
func.func @in_a_branch(%arg0: !torch.vtensor<[2],si32>, %arg1: !torch.vtensor<[],i1>) -> !torch.vtensor<[2],si32> {
  %int1 = torch.constant.int 1
  %0 = torch.aten.Bool.Tensor %arg1 : !torch.vtensor<[],i1> -> !torch.bool
  %1 = torch.prim.If %0 -> (!torch.vtensor<[2],si32>) {
    %2 = torch.vtensor.literal(dense<[4, 5]> : tensor<2xsi32>) : !torch.vtensor<[2],si32>
    %3 = torch.aten.add.Tensor %arg0, %2, %int1 : !torch.vtensor<[2],si32>, !torch.vtensor<[2],si32>, !torch.int -> !torch.vtensor<[2],si32>
    torch.prim.If.yield %3 : !torch.vtensor<[2],si32>
  } else {
    %2 = torch.vtensor.literal(dense<[4, 5]> : tensor<2xsi32>) : !torch.vtensor<[2],si32>
    %3 = torch.aten.mul.Tensor %arg0, %2 : !torch.vtensor<[2],si32>, !torch.vtensor<[2],si32> -> !torch.vtensor<[2],si32>
    torch.prim.If.yield %3 : !torch.vtensor<[2],si32>
  }
  return %1 : !torch.vtensor<[2],si32>
}

// CHECK-LABEL: func.func @signs_of_zero_differ(
// CHECK: %[[A:.*]] = torch.vtensor.literal
// CHECK: %[[B:.*]] = torch.vtensor.literal
// CHECK: return %[[A]], %[[B]]
func.func @signs_of_zero_differ() -> (!torch.vtensor<[2],f32>, !torch.vtensor<[2],f32>) {
  %0 = torch.vtensor.literal(dense<[0.0, 1.0]> : tensor<2xf32>) : !torch.vtensor<[2],f32>
  %1 = torch.vtensor.literal(dense<[-0.0, 1.0]> : tensor<2xf32>) : !torch.vtensor<[2],f32>
  return %0, %1 : !torch.vtensor<[2],f32>, !torch.vtensor<[2],f32>
}

// CHECK-LABEL: func.func @shapes_differ(
// CHECK: %[[A:.*]] = torch.vtensor.literal
// CHECK: %[[B:.*]] = torch.vtensor.literal
// CHECK: return %[[A]], %[[B]]
func.func @shapes_differ() -> (!torch.vtensor<[1,2],f32>, !torch.vtensor<[2,1],f32>) {
  %0 = torch.vtensor.literal(dense<[[7.0, 8.0]]> : tensor<1x2xf32>) : !torch.vtensor<[1,2],f32>
  %1 = torch.vtensor.literal(dense<[[7.0], [8.0]]> : tensor<2x1xf32>) : !torch.vtensor<[2,1],f32>
  return %0, %1 : !torch.vtensor<[1,2],f32>, !torch.vtensor<[2,1],f32>
}

// CHECK-LABEL: func.func @unused(
// CHECK-NOT: torch.vtensor.literal
// CHECK: return
// CHECK: dialect_resources
// CHECK-NOT: second
// CHECK-NOT: unused
// CHECK: first:
// CHECK-NOT: second
// CHECK-NOT: unused
func.func @unused(%arg0: !torch.vtensor<[1],f32>) -> !torch.vtensor<[1],f32> {
  %0 = torch.vtensor.literal(dense_resource<unused> : tensor<1xf32>) : !torch.vtensor<[1],f32>
  return %arg0 : !torch.vtensor<[1],f32>
}

{-#
  dialect_resources: {
    builtin: {
      first: "0x040000000000803F0000004000004040",
      second: "0x040000000000803F0000004000004040",
      unused: "0x0400000000001041"
    }
  }
#-}
