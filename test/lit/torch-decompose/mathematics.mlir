// RUN: torchopt %s --torch-decompose --check-numerics | FileCheck %s

// The exponent is never positive, so the result stays finite far below zero.
// CHECK-LABEL: func.func @log_sigmoid(
// CHECK:         %[[SIZE:.*]] = torch.aten.abs
// CHECK:         %[[EXPONENT:.*]] = torch.aten.neg %[[SIZE]]
// CHECK:         %[[DECAY:.*]] = torch.aten.exp %[[EXPONENT]]
// CHECK:         torch.aten.log1p %[[DECAY]]
func.func @log_sigmoid(%x: !torch.vtensor<[?,3],f32>) -> !torch.vtensor<[?,3],f32> {
  %0 = torch.aten.log_sigmoid %x : !torch.vtensor<[?,3],f32> -> !torch.vtensor<[?,3],f32>
  return %0 : !torch.vtensor<[?,3],f32>
}

// CHECK-LABEL: func.func @halves_accumulate_in_f32(
// CHECK:         torch.aten.sum.dim_IntList {{.*}} -> !torch.vtensor<[],f32>
// CHECK:         torch.aten.to.dtype {{.*}} -> !torch.vtensor<[],f16>
func.func @halves_accumulate_in_f32(%x: !torch.vtensor<[4096],f16>) -> !torch.vtensor<[],f16> {
  %none = torch.constant.none
  %0 = torch.aten.mean %x, %none : !torch.vtensor<[4096],f16>, !torch.none -> !torch.vtensor<[],f16>
  return %0 : !torch.vtensor<[],f16>
}

// A backend may have this op itself.
// CHECK-LABEL: func.func @tan_stays(
// CHECK-NEXT:    torch.aten.tan
func.func @tan_stays(%x: !torch.vtensor<[3],f32>) -> !torch.vtensor<[3],f32> {
  %0 = torch.aten.tan %x : !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
  return %0 : !torch.vtensor<[3],f32>
}

// CHECK-LABEL: func.func @a_scan_is_a_short_loop(
// CHECK:         %[[TRIPS:.*]] = torch.constant.int 10{{$}}
// CHECK:         torch.prim.Loop %[[TRIPS]],
func.func @a_scan_is_a_short_loop(%x: !torch.vtensor<[1000],f32>) -> !torch.vtensor<[1000],f32> {
  %int0 = torch.constant.int 0
  %0 = torch.aten.logcumsumexp %x, %int0 : !torch.vtensor<[1000],f32>, !torch.int -> !torch.vtensor<[1000],f32>
  return %0 : !torch.vtensor<[1000],f32>
}
