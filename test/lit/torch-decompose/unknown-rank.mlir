// RUN: torchopt %s --torch-decompose | FileCheck %s

// Before the frontend has run, an op whose operand has no rank stays.
// CHECK-LABEL: func.func @select(
// CHECK:         torch.aten.select.int
func.func @select(%x: !torch.vtensor) -> !torch.vtensor {
  %zero = torch.constant.int 0
  %0 = torch.aten.select.int %x, %zero, %zero : !torch.vtensor, !torch.int, !torch.int -> !torch.vtensor
  return %0 : !torch.vtensor
}
