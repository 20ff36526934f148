// RUN: torchopt %s -torch-unroll-loops=max-ops=3 --check-numerics | FileCheck %s

// CHECK-LABEL: func.func @six_steps(
// CHECK: torch.prim.Loop %int2
// CHECK-COUNT-3: aten.mm
// CHECK: torch.prim.Loop.condition
// CHECK-NOT: aten.mm
!matrix = !torch.vtensor<[2,2],f32>
func.func @six_steps(%x: !matrix, %w: !matrix) -> !matrix {
  %int6 = torch.constant.int 6
  %true = torch.constant.bool true
  %0 = torch.prim.Loop %int6, %true, init(%x) {
  ^bb0(%step: !torch.int, %state: !matrix):
    %1 = torch.aten.mm %state, %w : !matrix, !matrix -> !matrix
    torch.prim.Loop.condition %true, iter(%1 : !matrix)
  } : (!torch.int, !torch.bool, !matrix) -> !matrix
  return %0 : !matrix
}
