// RUN: torchopt %s -torch-tune-reductions | FileCheck %s

// CHECK-LABEL: func.func @across_long_rows(
// CHECK-NOT: aten.amax
// CHECK-COUNT-2: aten.maximum
// CHECK-NOT: aten.amax
func.func @across_long_rows(%x: !torch.vtensor<[3,2048],f32>) -> !torch.vtensor<[2048],f32> {
  %first = torch.constant.int 0
  %false = torch.constant.bool false
  %dims = torch.prim.ListConstruct %first : (!torch.int) -> !torch.list<int>
  %0 = torch.aten.amax %x, %dims, %false : !torch.vtensor<[3,2048],f32>, !torch.list<int>, !torch.bool -> !torch.vtensor<[2048],f32>
  return %0 : !torch.vtensor<[2048],f32>
}

// CHECK-LABEL: func.func @along_a_row(
// CHECK: aten.amax
func.func @along_a_row(%x: !torch.vtensor<[2048,3],f32>) -> !torch.vtensor<[2048],f32> {
  %last = torch.constant.int 1
  %false = torch.constant.bool false
  %dims = torch.prim.ListConstruct %last : (!torch.int) -> !torch.list<int>
  %0 = torch.aten.amax %x, %dims, %false : !torch.vtensor<[2048,3],f32>, !torch.list<int>, !torch.bool -> !torch.vtensor<[2048],f32>
  return %0 : !torch.vtensor<[2048],f32>
}
