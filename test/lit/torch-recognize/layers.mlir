// RUN: torchopt %s --torch-recognize --check-numerics | FileCheck %s
// RUN: torchopt %s --torch-recognize=ops=aten.silu | FileCheck %s --check-prefix=SOME
// RUN: torchopt %s --torch-function-to-torch-backend-pipeline=backend-legal-ops=aten.rms_norm | FileCheck %s --check-prefix=LEGAL
// RUN: torchopt %s --torch-recognize --print-near-misses -mlir-pass-statistics 2>&1 | FileCheck %s --check-prefix=MISS
// SOME-NOT: rms_norm %
// LEGAL: torch.aten.rms_norm
// LEGAL-NOT: scaled_dot_product_attention

// CHECK-LABEL: func.func @rms(
// CHECK: %[[NORM:.*]] = torch.aten.rms_norm %arg0, %{{.*}}, %arg1
// CHECK-NEXT: return %[[NORM]]
func.func @rms(%arg0: !torch.vtensor<[2,4],f32>, %arg1: !torch.vtensor<[4],f32>) -> !torch.vtensor<[2,4],f32> {
  %int2 = torch.constant.int 2
  %int1 = torch.constant.int 1
  %0 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %true = torch.constant.bool true
  %none = torch.constant.none
  %int4 = torch.constant.int 4
  %float5.000000e-01 = torch.constant.float 5.000000e-01
  %1 = torch.aten.pow.Tensor_Scalar %arg0, %int2 : !torch.vtensor<[2,4],f32>, !torch.int -> !torch.vtensor<[2,4],f32>
  %2 = torch.aten.sum.dim_IntList %1, %0, %true, %none : !torch.vtensor<[2,4],f32>, !torch.list<int>, !torch.bool, !torch.none -> !torch.vtensor<[2,1],f32>
  %3 = torch.aten.div.Scalar %2, %int4 : !torch.vtensor<[2,1],f32>, !torch.int -> !torch.vtensor<[2,1],f32>
  %4 = torch.aten.add.Scalar %3, %float5.000000e-01, %int1 : !torch.vtensor<[2,1],f32>, !torch.float, !torch.int -> !torch.vtensor<[2,1],f32>
  %5 = torch.aten.rsqrt %4 : !torch.vtensor<[2,1],f32> -> !torch.vtensor<[2,1],f32>
  %6 = torch.aten.mul.Tensor %arg0, %5 : !torch.vtensor<[2,4],f32>, !torch.vtensor<[2,1],f32> -> !torch.vtensor<[2,4],f32>
  %7 = torch.aten.mul.Tensor %arg1, %6 : !torch.vtensor<[4],f32>, !torch.vtensor<[2,4],f32> -> !torch.vtensor<[2,4],f32>
  return %7 : !torch.vtensor<[2,4],f32>
}

// CHECK-LABEL: func.func @attention(
// CHECK: %[[WHOLE:.*]] = torch.aten.scaled_dot_product_attention %arg0, %arg1, %arg2, %none
// CHECK-NEXT: return %[[WHOLE]]
func.func @attention(%arg0: !torch.vtensor<[1,2,3,4],f32>, %arg1: !torch.vtensor<[1,2,3,4],f32>, %arg2: !torch.vtensor<[1,2,3,4],f32>) -> !torch.vtensor<[1,2,3,4],f32> {
  %int-2 = torch.constant.int -2
  %int-1 = torch.constant.int -1
  %int2 = torch.constant.int 2
  %int3 = torch.constant.int 3
  %0 = torch.prim.ListConstruct %int3 : (!torch.int) -> !torch.list<int>
  %true = torch.constant.bool true
  %int1 = torch.constant.int 1
  %none = torch.constant.none
  %1 = torch.aten.transpose.int %arg1, %int-2, %int-1 : !torch.vtensor<[1,2,3,4],f32>, !torch.int, !torch.int -> !torch.vtensor<[1,2,4,3],f32>
  %2 = torch.aten.matmul %arg0, %1 : !torch.vtensor<[1,2,3,4],f32>, !torch.vtensor<[1,2,4,3],f32> -> !torch.vtensor<[1,2,3,3],f32>
  %3 = torch.aten.div.Scalar %2, %int2 : !torch.vtensor<[1,2,3,3],f32>, !torch.int -> !torch.vtensor<[1,2,3,3],f32>
  %4 = torch.aten.amax %3, %0, %true : !torch.vtensor<[1,2,3,3],f32>, !torch.list<int>, !torch.bool -> !torch.vtensor<[1,2,3,1],f32>
  %5 = torch.aten.sub.Tensor %3, %4, %int1 : !torch.vtensor<[1,2,3,3],f32>, !torch.vtensor<[1,2,3,1],f32>, !torch.int -> !torch.vtensor<[1,2,3,3],f32>
  %6 = torch.aten.exp %5 : !torch.vtensor<[1,2,3,3],f32> -> !torch.vtensor<[1,2,3,3],f32>
  %7 = torch.aten.sum.dim_IntList %6, %0, %true, %none : !torch.vtensor<[1,2,3,3],f32>, !torch.list<int>, !torch.bool, !torch.none -> !torch.vtensor<[1,2,3,1],f32>
  %8 = torch.aten.div.Tensor %6, %7 : !torch.vtensor<[1,2,3,3],f32>, !torch.vtensor<[1,2,3,1],f32> -> !torch.vtensor<[1,2,3,3],f32>
  %9 = torch.aten.matmul %8, %arg2 : !torch.vtensor<[1,2,3,3],f32>, !torch.vtensor<[1,2,3,4],f32> -> !torch.vtensor<[1,2,3,4],f32>
  return %9 : !torch.vtensor<[1,2,3,4],f32>
}

// CHECK-LABEL: func.func @gate_is_returned(
// CHECK-NOT: torch.aten.silu
// MISS-DAG: remark: the rule `silu` nearly fits here, but the result of its `aten.sigmoid` is also used by `func.return`
// MISS-DAG: (S) 1 silu near misses
func.func @gate_is_returned(%arg0: !torch.vtensor<[2,4],f32>) -> (!torch.vtensor<[2,4],f32>, !torch.vtensor<[2,4],f32>) {
  %0 = torch.aten.sigmoid %arg0 : !torch.vtensor<[2,4],f32> -> !torch.vtensor<[2,4],f32>
  %1 = torch.aten.mul.Tensor %arg0, %0 : !torch.vtensor<[2,4],f32>, !torch.vtensor<[2,4],f32> -> !torch.vtensor<[2,4],f32>
  return %1, %0 : !torch.vtensor<[2,4],f32>, !torch.vtensor<[2,4],f32>
}
