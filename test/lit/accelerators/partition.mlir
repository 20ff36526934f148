// RUN: torchopt %s -torch-partition=accelerator=%S/Inputs/products.toml -o %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: torchopt %t.mlir -torch-extract-function=function=unit_2 | FileCheck %s --check-prefix=ALONE
// RUN: not torchopt %t.mlir -torch-extract-function=function=unit_9 2>&1 | FileCheck %s --check-prefix=MISSING
// RUN: torchopt %t.mlir -torch-backend-to-linalg-on-tensors-backend-pipeline | FileCheck %s --check-prefix=LINALG

!t = !torch.vtensor<[2,2],f32>

// The sum needs the host's result, so it cannot join the first call. The second ReLU can.
// CHECK-LABEL: func.func @diamond(
// CHECK-NEXT:    %[[FIRST:[a-z0-9_]+]]:2 = call @unit_0(
// CHECK-NEXT:    %[[HOST:[a-z0-9_]+]] = torch.aten.tanh %[[FIRST]]#0
// CHECK-NEXT:    call @unit_1(%[[HOST]], %[[FIRST]]#1)
// CHECK-NEXT:    return
// LINALG-LABEL: func.func @diamond(
// LINALG:         call @unit_0({{.*}}) : (tensor<2x2xf32>, tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>)
func.func @diamond(%x: !t, %y: !t) -> !t {
  %one = torch.constant.int 1
  %0 = torch.aten.relu %x : !t -> !t
  %1 = torch.aten.tanh %0 : !t -> !t
  %2 = torch.aten.relu %y : !t -> !t
  %3 = torch.aten.add.Tensor %1, %2, %one : !t, !t, !torch.int -> !t
  return %3 : !t
}

// The chip has `exp` only right after a product.
// CHECK-LABEL: func.func @fused(
// CHECK-NEXT:    call @unit_2(
// CHECK-NEXT:    torch.aten.exp
func.func @fused(%x: !t) -> !t {
  %0 = torch.aten.mm %x, %x : !t, !t -> !t
  %1 = torch.aten.exp %0 : !t -> !t
  %2 = torch.aten.exp %1 : !t -> !t
  return %2 : !t
}

// CHECK-LABEL: func.func @only_moves(
// CHECK-NOT:     call
// CHECK:         return
func.func @only_moves(%x: !t) -> !torch.vtensor<[4],f32> {
  %four = torch.constant.int 4
  %sizes = torch.prim.ListConstruct %four : (!torch.int) -> !torch.list<int>
  %0 = torch.aten.reshape %x, %sizes : !t, !torch.list<int> -> !torch.vtensor<[4],f32>
  return %0 : !torch.vtensor<[4],f32>
}

// CHECK-LABEL: func.func @other_dtype(
// CHECK-NEXT:    torch.aten.relu
func.func @other_dtype(%x: !torch.vtensor<[2],f64>) -> !torch.vtensor<[2],f64> {
  %0 = torch.aten.relu %x : !torch.vtensor<[2],f64> -> !torch.vtensor<[2],f64>
  return %0 : !torch.vtensor<[2],f64>
}

// CHECK: func.func private @unit_0({{.*}} attributes {torchopt.device = "unit"}

// ALONE:      module {
// ALONE-NEXT: func.func private @unit_mm_exp_0({{.*}} attributes {torchopt.fused = "mm_exp"}
// ALONE:      func.func @forward(
// ALONE-NEXT:   call @unit_mm_exp_0(
// MISSING: there is no function `unit_9`, only `diamond`
