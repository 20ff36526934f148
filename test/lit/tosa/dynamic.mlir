// RUN: torchopt %s '-torch-backend-to-tosa-backend-pipeline=profiles=pro_int,pro_fp version=1.1 extensions=shape' | FileCheck %s
// RUN: not torchopt %s '-torch-backend-to-tosa-backend-pipeline=profiles=pro_int,pro_fp' 2>&1 | FileCheck %s --check-prefix=OLD
// RUN: torchopt %s -torch-backend-to-tosa-backend-pipeline 2>&1 | FileCheck %s --check-prefix=LOOSE

// LOOSE-DAG: warning: the output lies outside TOSA 1.0
// LOOSE-DAG: tensor.reshape
// OLD: argument 0 of @f is f32[?, ?], but dynamic sizes need the extension shape
// CHECK-COUNT-2: tosa.dim
// CHECK:         tosa.concat_shape
// CHECK:         tosa.reshape
func.func @f(%x: !torch.vtensor<[?,?],f32>) -> !torch.vtensor<[?,1,?],f32> {
  %c1 = torch.constant.int 1
  %y = torch.aten.unsqueeze %x, %c1 : !torch.vtensor<[?,?],f32>, !torch.int -> !torch.vtensor<[?,1,?],f32>
  return %y : !torch.vtensor<[?,1,?],f32>
}
