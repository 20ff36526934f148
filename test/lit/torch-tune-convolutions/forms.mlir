// RUN: torchopt %s -torch-tune-convolutions | FileCheck %s

// CHECK-LABEL: func.func @dense(
// CHECK: aten.permute {{.*}} -> !torch.vtensor<[3,3,16,32],f32>
// CHECK: constant_pad_nd
// CHECK: torchopt.slide{{.*}} -> !torch.vtensor<[1,16,16,32],f32>
// CHECK: aten.permute
func.func @dense(%arg0: !torch.vtensor<[1,16,16,16],f32>, %arg1: !torch.vtensor<[32,16,3,3],f32>) -> !torch.vtensor<[1,32,16,16],f32> {
  %none = torch.constant.none
  %int1 = torch.constant.int 1
  %0 = torch.prim.ListConstruct %int1, %int1 : (!torch.int, !torch.int) -> !torch.list<int>
  %false = torch.constant.bool false
  %int0 = torch.constant.int 0
  %1 = torch.prim.ListConstruct %int0, %int0 : (!torch.int, !torch.int) -> !torch.list<int>
  %2 = torch.aten.convolution %arg0, %arg1, %none, %0, %0, %0, %false, %1, %int1 : !torch.vtensor<[1,16,16,16],f32>, !torch.vtensor<[32,16,3,3],f32>, !torch.none, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[1,32,16,16],f32>
  return %2 : !torch.vtensor<[1,32,16,16],f32>
}

// CHECK-LABEL: func.func @depthwise(
// CHECK-NOT: constant_pad_nd
// CHECK: torchopt.slide{{.*}} -> !torch.vtensor<[1,6,6,16],f32>
func.func @depthwise(%arg0: !torch.vtensor<[1,16,8,8],f32>, %arg1: !torch.vtensor<[16,1,3,3],f32>) -> !torch.vtensor<[1,16,6,6],f32> {
  %none = torch.constant.none
  %int1 = torch.constant.int 1
  %0 = torch.prim.ListConstruct %int1, %int1 : (!torch.int, !torch.int) -> !torch.list<int>
  %int0 = torch.constant.int 0
  %1 = torch.prim.ListConstruct %int0, %int0 : (!torch.int, !torch.int) -> !torch.list<int>
  %false = torch.constant.bool false
  %int16 = torch.constant.int 16
  %2 = torch.aten.convolution %arg0, %arg1, %none, %0, %1, %0, %false, %1, %int16 : !torch.vtensor<[1,16,8,8],f32>, !torch.vtensor<[16,1,3,3],f32>, !torch.none, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[1,16,6,6],f32>
  return %2 : !torch.vtensor<[1,16,6,6],f32>
}

// CHECK-LABEL: func.func @transposed(
// CHECK: aten.flip
// CHECK: torchopt.slide{{.*}} -> !torch.vtensor<[1,1,10,32],f32>
// CHECK-NOT: aten.convolution
func.func @transposed(%arg0: !torch.vtensor<[1,16,8],f32>, %arg1: !torch.vtensor<[16,16,4],f32>) -> !torch.vtensor<[1,16,18],f32> {
  %none = torch.constant.none
  %int2 = torch.constant.int 2
  %0 = torch.prim.ListConstruct %int2 : (!torch.int) -> !torch.list<int>
  %int0 = torch.constant.int 0
  %1 = torch.prim.ListConstruct %int0 : (!torch.int) -> !torch.list<int>
  %int1 = torch.constant.int 1
  %2 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %true = torch.constant.bool true
  %3 = torch.aten.convolution %arg0, %arg1, %none, %0, %1, %2, %true, %1, %int1 : !torch.vtensor<[1,16,8],f32>, !torch.vtensor<[16,16,4],f32>, !torch.none, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[1,16,18],f32>
  return %3 : !torch.vtensor<[1,16,18],f32>
}
