// RUN: torchopt %s --torch-simplify --check-numerics | FileCheck %s

// CHECK-LABEL: func.func @computed_once(
// CHECK: %[[SINE:.*]] = torch.aten.sin %arg0
// CHECK-NEXT: torch.aten.mul.Tensor %[[SINE]], %[[SINE]]
func.func @computed_once(%arg0: !torch.vtensor<[2,4],f32>) -> !torch.vtensor<[2,4],f32> {
  %int1 = torch.constant.int 1
  %0 = torch.aten.sin %arg0 : !torch.vtensor<[2,4],f32> -> !torch.vtensor<[2,4],f32>
  %1 = torch.aten.mul.Scalar %arg0, %int1 : !torch.vtensor<[2,4],f32>, !torch.int -> !torch.vtensor<[2,4],f32>
  %2 = torch.aten.sin %1 : !torch.vtensor<[2,4],f32> -> !torch.vtensor<[2,4],f32>
  %3 = torch.aten.mul.Tensor %0, %2 : !torch.vtensor<[2,4],f32>, !torch.vtensor<[2,4],f32> -> !torch.vtensor<[2,4],f32>
  return %3 : !torch.vtensor<[2,4],f32>
}

// CHECK-LABEL: func.func @random_ops_stay_apart(
// CHECK-COUNT-2: torch.aten.uniform
func.func @random_ops_stay_apart(%arg0: !torch.vtensor<[2,4],f32>) -> !torch.vtensor<[2,4],i1> {
  %int2 = torch.constant.int 2
  %int4 = torch.constant.int 4
  %0 = torch.prim.ListConstruct %int2, %int4 : (!torch.int, !torch.int) -> !torch.list<int>
  %int0 = torch.constant.int 0
  %int6 = torch.constant.int 6
  %none = torch.constant.none
  %float0.000000e00 = torch.constant.float 0.000000e+00
  %float1.000000e00 = torch.constant.float 1.000000e+00
  %int1 = torch.constant.int 1
  %1 = torch.aten.full %0, %int0, %int6, %none, %none, %none : !torch.list<int>, !torch.int, !torch.int, !torch.none, !torch.none, !torch.none -> !torch.vtensor<[2,4],f32>
  %2 = torch.aten.uniform %1, %float0.000000e00, %float1.000000e00, %none : !torch.vtensor<[2,4],f32>, !torch.float, !torch.float, !torch.none -> !torch.vtensor<[2,4],f32>
  %3 = torch.aten.full %0, %int0, %int6, %none, %none, %none : !torch.list<int>, !torch.int, !torch.int, !torch.none, !torch.none, !torch.none -> !torch.vtensor<[2,4],f32>
  %4 = torch.aten.uniform %3, %float0.000000e00, %float1.000000e00, %none : !torch.vtensor<[2,4],f32>, !torch.float, !torch.float, !torch.none -> !torch.vtensor<[2,4],f32>
  %5 = torch.aten.sub.Tensor %2, %4, %int1 : !torch.vtensor<[2,4],f32>, !torch.vtensor<[2,4],f32>, !torch.int -> !torch.vtensor<[2,4],f32>
  %6 = torch.aten.abs %5 : !torch.vtensor<[2,4],f32> -> !torch.vtensor<[2,4],f32>
  %7 = torch.aten.lt.Scalar %6, %int2 : !torch.vtensor<[2,4],f32>, !torch.int -> !torch.vtensor<[2,4],i1>
  return %7 : !torch.vtensor<[2,4],i1>
}

// CHECK-LABEL: func.func @promotion_stays(
// CHECK: torch.aten.div
func.func @promotion_stays(%arg0: !torch.vtensor<[2,4],si64>) -> !torch.vtensor<[2,4],f32> {
  %int1 = torch.constant.int 1
  %0 = torch.aten.div.Scalar %arg0, %int1 : !torch.vtensor<[2,4],si64>, !torch.int -> !torch.vtensor<[2,4],f32>
  return %0 : !torch.vtensor<[2,4],f32>
}

// CHECK-LABEL: func.func @only_a_widening_cast_goes(
// CHECK: %[[HALF:.*]] = torch.aten.to.dtype %arg0
// CHECK-NEXT: %[[BACK:.*]] = torch.aten.to.dtype %[[HALF]]
// CHECK-NEXT: return %arg0, %[[BACK]]
func.func @only_a_widening_cast_goes(%arg0: !torch.vtensor<[2,4],f32>) -> (!torch.vtensor<[2,4],f32>, !torch.vtensor<[2,4],f32>) {
  %int7 = torch.constant.int 7
  %false = torch.constant.bool false
  %none = torch.constant.none
  %int6 = torch.constant.int 6
  %int5 = torch.constant.int 5
  %0 = torch.aten.to.dtype %arg0, %int7, %false, %false, %none : !torch.vtensor<[2,4],f32>, !torch.int, !torch.bool, !torch.bool, !torch.none -> !torch.vtensor<[2,4],f64>
  %1 = torch.aten.to.dtype %0, %int6, %false, %false, %none : !torch.vtensor<[2,4],f64>, !torch.int, !torch.bool, !torch.bool, !torch.none -> !torch.vtensor<[2,4],f32>
  %2 = torch.aten.to.dtype %arg0, %int5, %false, %false, %none : !torch.vtensor<[2,4],f32>, !torch.int, !torch.bool, !torch.bool, !torch.none -> !torch.vtensor<[2,4],f16>
  %3 = torch.aten.to.dtype %2, %int6, %false, %false, %none : !torch.vtensor<[2,4],f16>, !torch.int, !torch.bool, !torch.bool, !torch.none -> !torch.vtensor<[2,4],f32>
  return %1, %3 : !torch.vtensor<[2,4],f32>, !torch.vtensor<[2,4],f32>
}

// CHECK-LABEL: func.func @transpose_into_product(
// CHECK-NOT: torch.aten.transpose
// CHECK: torch.aten.mm %arg1, %arg0
// CHECK-NEXT: return
func.func @transpose_into_product(%arg0: !torch.vtensor<[2,4],f32>, %arg1: !torch.vtensor<[3,2],f32>) -> !torch.vtensor<[3,4],f32> {
  %int-2 = torch.constant.int -2
  %int-1 = torch.constant.int -1
  %0 = torch.aten.transpose.int %arg0, %int-2, %int-1 : !torch.vtensor<[2,4],f32>, !torch.int, !torch.int -> !torch.vtensor<[4,2],f32>
  %1 = torch.aten.transpose.int %arg1, %int-2, %int-1 : !torch.vtensor<[3,2],f32>, !torch.int, !torch.int -> !torch.vtensor<[2,3],f32>
  %2 = torch.aten.mm %0, %1 : !torch.vtensor<[4,2],f32>, !torch.vtensor<[2,3],f32> -> !torch.vtensor<[4,3],f32>
  %3 = torch.aten.transpose.int %2, %int-2, %int-1 : !torch.vtensor<[4,3],f32>, !torch.int, !torch.int -> !torch.vtensor<[3,4],f32>
  return %3 : !torch.vtensor<[3,4],f32>
}
