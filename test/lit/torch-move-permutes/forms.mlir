// RUN: torchopt %s -torch-move-permutes | FileCheck %s

// CHECK-LABEL: func.func @cancel(
// CHECK-NOT: aten.permute
// CHECK: aten.add.Tensor %arg0
// CHECK: aten.relu {{.*}} -> !torch.vtensor<[1,4,5,8],f32>
// CHECK-NOT: aten.permute
func.func @cancel(%arg0: !torch.vtensor<[1,4,5,8],f32>, %arg1: !torch.vtensor<[8,1,1],f32>) -> !torch.vtensor<[1,4,5,8],f32> {
  %int0 = torch.constant.int 0
  %int3 = torch.constant.int 3
  %int1 = torch.constant.int 1
  %int2 = torch.constant.int 2
  %0 = torch.prim.ListConstruct %int0, %int3, %int1, %int2 : (!torch.int, !torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %1 = torch.prim.ListConstruct %int0, %int2, %int3, %int1 : (!torch.int, !torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %2 = torch.aten.permute %arg0, %0 : !torch.vtensor<[1,4,5,8],f32>, !torch.list<int> -> !torch.vtensor<[1,8,4,5],f32>
  %3 = torch.aten.add.Tensor %2, %arg1, %int1 : !torch.vtensor<[1,8,4,5],f32>, !torch.vtensor<[8,1,1],f32>, !torch.int -> !torch.vtensor<[1,8,4,5],f32>
  %4 = torch.aten.relu %3 : !torch.vtensor<[1,8,4,5],f32> -> !torch.vtensor<[1,8,4,5],f32>
  %5 = torch.aten.permute %4, %1 : !torch.vtensor<[1,8,4,5],f32>, !torch.list<int> -> !torch.vtensor<[1,4,5,8],f32>
  return %5 : !torch.vtensor<[1,4,5,8],f32>
}
