// RUN: torchopt %s -torch-backend-to-stablehlo-backend-pipeline | FileCheck %s

// Several functions, none of them `main`, and uint8 stays unsigned.
// CHECK-LABEL: func.func @initial_state() -> tensor<2xui8>
// CHECK:         stablehlo.constant dense<[1, 200]> : tensor<2xui8>
func.func @initial_state() -> !torch.vtensor<[2],ui8> {
  %state = torch.vtensor.literal(dense<[1, 200]> : tensor<2xui8>) : !torch.vtensor<[2],ui8>
  return %state : !torch.vtensor<[2],ui8>
}

// Dynamic rows are flattened, which IREE cannot do itself.
// CHECK-LABEL: func.func @product(
// CHECK:         tensor.reshape
// CHECK-NEXT:    stablehlo.dot_general {{.*}} contracting_dims = [1] x [0]
func.func @product(%a: !torch.vtensor<[?,?,3],f32>, %b: !torch.vtensor<[3,5],f32>) -> !torch.vtensor<[?,?,5],f32> {
  %y = torch.aten.matmul %a, %b : !torch.vtensor<[?,?,3],f32>, !torch.vtensor<[3,5],f32> -> !torch.vtensor<[?,?,5],f32>
  return %y : !torch.vtensor<[?,?,5],f32>
}

// Sizes that come from one tensor are known to be equal.
// CHECK-LABEL: func.func @equal_sizes(
// CHECK-NOT:     broadcast
// CHECK:         return
func.func @equal_sizes(%x: !torch.vtensor<[?,?],f32>) -> !torch.vtensor<[?,?],f32> {
  %e = torch.aten.exp %x : !torch.vtensor<[?,?],f32> -> !torch.vtensor<[?,?],f32>
  %y = torch.aten.mul.Tensor %e, %x : !torch.vtensor<[?,?],f32>, !torch.vtensor<[?,?],f32> -> !torch.vtensor<[?,?],f32>
  return %y : !torch.vtensor<[?,?],f32>
}

// CHECK-LABEL: func.func @sort(
// CHECK:         "stablehlo.sort"{{.*}}is_stable = true
func.func @sort(%x: !torch.vtensor<[5],si32>) -> !torch.vtensor<[5],si64> {
  %dim = torch.constant.int 0
  %down = torch.constant.bool true
  %values, %indices = torch.aten.sort %x, %dim, %down : !torch.vtensor<[5],si32>, !torch.int, !torch.bool -> !torch.vtensor<[5],si32>, !torch.vtensor<[5],si64>
  return %indices : !torch.vtensor<[5],si64>
}
