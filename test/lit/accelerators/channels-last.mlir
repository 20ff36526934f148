// RUN: torchopt %s -torch-channels-last | FileCheck %s

// CHECK-LABEL: func.func @pooling(
// CHECK:         torch.aten.permute
// CHECK:         channels_last_max_pool1d{{.*}} -> !torch.vtensor<[1,4,3],f32>
// CHECK:         torch.aten.permute {{.*}} -> !torch.vtensor<[1,3,4],f32>
// CHECK-NOT:     permute
// CHECK:         torch.aten.max_pool1d %arg1
func.func @pooling(%x: !torch.vtensor<[1,3,8],f32>, %unbatched: !torch.vtensor<[3,8],f32>) -> (!torch.vtensor<[1,3,4],f32>, !torch.vtensor<[3,4],f32>) {
  %false = torch.constant.bool false
  %c0 = torch.constant.int 0
  %c1 = torch.constant.int 1
  %c2 = torch.constant.int 2
  %zero = torch.prim.ListConstruct %c0 : (!torch.int) -> !torch.list<int>
  %one = torch.prim.ListConstruct %c1 : (!torch.int) -> !torch.list<int>
  %two = torch.prim.ListConstruct %c2 : (!torch.int) -> !torch.list<int>
  %0 = torch.aten.max_pool1d %x, %two, %two, %zero, %one, %false : !torch.vtensor<[1,3,8],f32>, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool -> !torch.vtensor<[1,3,4],f32>
  %1 = torch.aten.max_pool1d %unbatched, %two, %two, %zero, %one, %false : !torch.vtensor<[3,8],f32>, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool -> !torch.vtensor<[3,4],f32>
  return %0, %1 : !torch.vtensor<[1,3,4],f32>, !torch.vtensor<[3,4],f32>
}
