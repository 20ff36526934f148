// RUN: torchopt %s -torch-decompose -torch-tune-sorts | FileCheck %s

// CHECK-LABEL: func.func @first_two(
// CHECK-NOT: aten.sort
// CHECK: aten.amin
// CHECK: aten.amin
// CHECK-NOT: aten.sort
// CHECK: aten.gather
func.func @first_two(%arg0: !torch.vtensor<[3,100],f32>) -> (!torch.vtensor<[3,2],f32>, !torch.vtensor<[3,2],si64>) {
  %int2 = torch.constant.int 2
  %int-1 = torch.constant.int -1
  %true = torch.constant.bool true
  %values, %indices = torch.aten.topk %arg0, %int2, %int-1, %true, %true : !torch.vtensor<[3,100],f32>, !torch.int, !torch.int, !torch.bool, !torch.bool -> !torch.vtensor<[3,2],f32>, !torch.vtensor<[3,2],si64>
  return %values, %indices : !torch.vtensor<[3,2],f32>, !torch.vtensor<[3,2],si64>
}

// CHECK-LABEL: func.func @whole(
// CHECK: aten.sort {{.*}} : !torch.vtensor<[3,100],si64>
// CHECK: aten.gather
func.func @whole(%arg0: !torch.vtensor<[3,100],f32>) -> (!torch.vtensor<[3,100],f32>, !torch.vtensor<[3,100],si64>) {
  %int-1 = torch.constant.int -1
  %false = torch.constant.bool false
  %values, %indices = torch.aten.sort %arg0, %int-1, %false : !torch.vtensor<[3,100],f32>, !torch.int, !torch.bool -> !torch.vtensor<[3,100],f32>, !torch.vtensor<[3,100],si64>
  return %values, %indices : !torch.vtensor<[3,100],f32>, !torch.vtensor<[3,100],si64>
}
