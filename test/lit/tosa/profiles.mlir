// RUN: torchopt %s '-torch-backend-to-tosa-backend-pipeline=profiles=pro_int,pro_fp' | FileCheck %s
// RUN: torchopt %s '-torch-backend-to-tosa-backend-pipeline=profiles=pro_int,pro_fp' 2>&1 | FileCheck %s --check-prefix=REMARK
// RUN: torchopt %s -torch-backend-to-tosa-backend-pipeline 2>&1 | FileCheck %s --check-prefix=LOOSE
// RUN: not torchopt %s '-torch-backend-to-tosa-backend-pipeline=profiles=pro_fp extensions=shape' 2>&1 | FileCheck %s --check-prefix=OPTION

// REMARK: remark: int64 becomes i32
// LOOSE:  warning: the output lies outside TOSA 1.0: it has the type i64
// LOOSE:  profiles=
// OPTION: the extension `shape` needs version=1.1

// CHECK-LABEL: func.func @ids(%arg0: tensor<2xi32>) -> (tensor<2xi32>, tensor<2xi32>)
// CHECK-COUNT-2: tosa.identity
func.func @ids(%x: !torch.vtensor<[2],si64>) -> (!torch.vtensor<[2],si64>, !torch.vtensor<[2],si64>) {
  return %x, %x : !torch.vtensor<[2],si64>, !torch.vtensor<[2],si64>
}

// The transposes between two windows cancel.
// CHECK-LABEL: func.func @pools(
// CHECK:         tosa.transpose
// CHECK-NEXT:    tosa.max_pool2d
// CHECK-NEXT:    tosa.tanh
// CHECK-NEXT:    tosa.max_pool2d
// CHECK-NEXT:    tosa.transpose
func.func @pools(%x: !torch.vtensor<[1,3,8,8],f32>) -> !torch.vtensor<[1,3,2,2],f32> {
  %c0 = torch.constant.int 0
  %c1 = torch.constant.int 1
  %c2 = torch.constant.int 2
  %false = torch.constant.bool false
  %zeros = torch.prim.ListConstruct %c0, %c0 : (!torch.int, !torch.int) -> !torch.list<int>
  %ones = torch.prim.ListConstruct %c1, %c1 : (!torch.int, !torch.int) -> !torch.list<int>
  %twos = torch.prim.ListConstruct %c2, %c2 : (!torch.int, !torch.int) -> !torch.list<int>
  %0 = torch.aten.max_pool2d %x, %twos, %twos, %zeros, %ones, %false : !torch.vtensor<[1,3,8,8],f32>, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool -> !torch.vtensor<[1,3,4,4],f32>
  %1 = torch.aten.tanh %0 : !torch.vtensor<[1,3,4,4],f32> -> !torch.vtensor<[1,3,4,4],f32>
  %2 = torch.aten.max_pool2d %1, %twos, %twos, %zeros, %ones, %false : !torch.vtensor<[1,3,4,4],f32>, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool -> !torch.vtensor<[1,3,2,2],f32>
  return %2 : !torch.vtensor<[1,3,2,2],f32>
}
