// RUN: torchopt %s -torch-lower-loops | FileCheck %s

// CHECK-LABEL: func.func @counted(
// CHECK:         scf.for %{{.*}} iter_args(%{{.*}}) -> (tensor<3xf32>)
// CHECK:           torch.aten.add.Scalar
// CHECK-NOT:     torch.prim.Loop
func.func @counted(%x: !torch.vtensor<[3],f32>, %trips: !torch.int) -> !torch.vtensor<[3],f32> {
  %true = torch.constant.bool true
  %one = torch.constant.int 1
  %r = torch.prim.Loop %trips, %true, init(%x) {
  ^bb0(%i: !torch.int, %v: !torch.vtensor<[3],f32>):
    %next = torch.aten.add.Scalar %v, %i, %one : !torch.vtensor<[3],f32>, !torch.int, !torch.int -> !torch.vtensor<[3],f32>
    torch.prim.Loop.condition %true, iter(%next : !torch.vtensor<[3],f32>)
  } : (!torch.int, !torch.bool, !torch.vtensor<[3],f32>) -> !torch.vtensor<[3],f32>
  return %r : !torch.vtensor<[3],f32>
}

// CHECK-LABEL: func.func @stops_at_the_limit_or_before(
// CHECK:         scf.while (%[[I:[a-z0-9]+]] = %{{[a-z0-9_]+}}, %{{[a-z0-9]+}} = %{{[a-z0-9_]+}}, %[[GO:[a-z0-9]+]] =
// CHECK:           %[[BELOW:[a-z0-9]+]] = arith.cmpi slt, %[[I]],
// CHECK:           %[[BOTH:[a-z0-9]+]] = arith.andi %[[GO]], %[[BELOW]]
// CHECK:           scf.condition(%[[BOTH]])
func.func @stops_at_the_limit_or_before(%n: !torch.int, %trips: !torch.int) -> !torch.int {
  %true = torch.constant.bool true
  %r = torch.prim.Loop %trips, %true, init(%n) {
  ^bb0(%i: !torch.int, %v: !torch.int):
    %next = torch.aten.sub.int %v, %i : !torch.int, !torch.int -> !torch.int
    %again = torch.aten.gt.int %next, %i : !torch.int, !torch.int -> !torch.bool
    torch.prim.Loop.condition %again, iter(%next : !torch.int)
  } : (!torch.int, !torch.bool, !torch.int) -> !torch.int
  return %r : !torch.int
}
