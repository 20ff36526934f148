// RUN: torchopt %s -torch-backend-to-linalg-on-tensors-backend-pipeline | FileCheck %s
// RUN: torchopt %s -torch-legalize=target=linalg | FileCheck %s --check-prefix=ALONE

// ALONE-LABEL: func.func @plain_product(
// ALONE:         linalg.matmul
// CHECK-LABEL: func.func @plain_product(
// CHECK:         linalg.matmul
func.func @plain_product(%a: !torch.vtensor<[2,3],f32>, %b: !torch.vtensor<[3,4],f32>) -> !torch.vtensor<[2,4],f32> {
  %y = torch.aten.mm %a, %b : !torch.vtensor<[2,3],f32>, !torch.vtensor<[3,4],f32> -> !torch.vtensor<[2,4],f32>
  return %y : !torch.vtensor<[2,4],f32>
}

// ALONE-LABEL: func.func @dynamic_half_product(
// ALONE-SAME:    tensor<?x3xf16>
// CHECK-LABEL: func.func @dynamic_half_product(
// CHECK-NOT:     cf.assert
// CHECK:         linalg.matmul {{.*}} -> tensor<?x4xf32>
// CHECK:         arith.truncf
func.func @dynamic_half_product(%a: !torch.vtensor<[?,3],f16>, %b: !torch.vtensor<[3,4],f16>) -> !torch.vtensor<[?,4],f16> {
  %y = torch.aten.mm %a, %b : !torch.vtensor<[?,3],f16>, !torch.vtensor<[3,4],f16> -> !torch.vtensor<[?,4],f16>
  return %y : !torch.vtensor<[?,4],f16>
}

// Sizes that come from one tensor need neither a check nor a gather.
// CHECK-LABEL: func.func @residual(
// CHECK-NOT:     cf.assert
// CHECK-NOT:     tensor.extract
// CHECK:         return
func.func @residual(%x: !torch.vtensor<[?,?],f32>) -> !torch.vtensor<[?,?],f32> {
  %t = torch.aten.tanh %x : !torch.vtensor<[?,?],f32> -> !torch.vtensor<[?,?],f32>
  %y = torch.aten.mul.Tensor %x, %t : !torch.vtensor<[?,?],f32>, !torch.vtensor<[?,?],f32> -> !torch.vtensor<[?,?],f32>
  return %y : !torch.vtensor<[?,?],f32>
}

// CHECK-LABEL: func.func @split_heads(
// CHECK-NOT:     tensor.collapse_shape
// CHECK:         tensor.expand_shape {{.*}} tensor<?x6xf32> into tensor<?x2x3xf32>
func.func @split_heads(%x: !torch.vtensor<[?,6],f32>) -> !torch.vtensor<[?,2,3],f32> {
  %c0 = torch.constant.int 0
  %c2 = torch.constant.int 2
  %rest = torch.constant.int -1
  %n = torch.aten.size.int %x, %c0 : !torch.vtensor<[?,6],f32>, !torch.int -> !torch.int
  %shape = torch.prim.ListConstruct %n, %c2, %rest : (!torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %y = torch.aten.view %x, %shape : !torch.vtensor<[?,6],f32>, !torch.list<int> -> !torch.vtensor<[?,2,3],f32>
  return %y : !torch.vtensor<[?,2,3],f32>
}

// The library's folder crashes on this cast.
// CHECK-LABEL: func.func @cast_of_a_constant(
// CHECK:         return %{{.*}} : tensor<2xi1>
func.func @cast_of_a_constant() -> !torch.vtensor<[2],i1> {
  %x = torch.vtensor.literal(dense<2> : tensor<2xsi32>) : !torch.vtensor<[2],si32>
  %bool = torch.constant.int 11
  %false = torch.constant.bool false
  %none = torch.constant.none
  %y = torch.aten.to.dtype %x, %bool, %false, %false, %none : !torch.vtensor<[2],si32>, !torch.int, !torch.bool, !torch.bool, !torch.none -> !torch.vtensor<[2],i1>
  return %y : !torch.vtensor<[2],i1>
}

// CHECK-LABEL: func.func @a_returned_slice_is_contiguous(
// CHECK:         %[[SLICE:[a-z_0-9]+]] = tensor.extract_slice
// CHECK:         linalg.copy ins(%[[SLICE]]
func.func @a_returned_slice_is_contiguous(%x: !torch.vtensor<[?,4,?],f32>) -> !torch.vtensor<[?,2,?],f32> {
  %c0 = torch.constant.int 0
  %c1 = torch.constant.int 1
  %c2 = torch.constant.int 2
  %y = torch.aten.slice.Tensor %x, %c1, %c0, %c2, %c1 : !torch.vtensor<[?,4,?],f32>, !torch.int, !torch.int, !torch.int, !torch.int -> !torch.vtensor<[?,2,?],f32>
  return %y : !torch.vtensor<[?,2,?],f32>
}
