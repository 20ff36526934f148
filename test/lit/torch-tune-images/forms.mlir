// RUN: torchopt %s -torch-tune-images | FileCheck %s

// CHECK-LABEL: func.func @pooling(
// CHECK-NOT: max_pool2d
// CHECK: aten.slice.Tensor
// CHECK: aten.maximum
func.func @pooling(%arg0: !torch.vtensor<[1,8,4,4],f32>) -> !torch.vtensor<[1,8,2,2],f32> {
  %int2 = torch.constant.int 2
  %0 = torch.prim.ListConstruct %int2, %int2 : (!torch.int, !torch.int) -> !torch.list<int>
  %1 = torch.prim.ListConstruct  : () -> !torch.list<int>
  %int0 = torch.constant.int 0
  %2 = torch.prim.ListConstruct %int0, %int0 : (!torch.int, !torch.int) -> !torch.list<int>
  %int1 = torch.constant.int 1
  %3 = torch.prim.ListConstruct %int1, %int1 : (!torch.int, !torch.int) -> !torch.list<int>
  %false = torch.constant.bool false
  %4 = torch.aten.max_pool2d %arg0, %0, %1, %2, %3, %false : !torch.vtensor<[1,8,4,4],f32>, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool -> !torch.vtensor<[1,8,2,2],f32>
  return %4 : !torch.vtensor<[1,8,2,2],f32>
}
