// RUN: torchopt %s -torch-function-to-torch-backend-pipeline="backend-legal-ops=acme.widen,torch.aten.linear,aten.lineer extra-library=%s" 2>&1 | FileCheck %s

// CHECK:       warning: the legal op `aten.lineer` does not exist; did you mean `aten.linear`?
// CHECK-LABEL: func.func @forward(
// CHECK:         torch.operator "acme.widen"{{.*}} -> !torch.vtensor<[?,6],f64>
// CHECK:         torch.aten.linear{{.*}} -> !torch.vtensor<[?,4],f64>
// CHECK-NOT:   __torch_mlir
func.func @forward(%x: !torch.tensor<[?,3],f32>, %w: !torch.tensor<[4,6],f64>) -> !torch.tensor {
  %none = torch.constant.none
  %two = torch.constant.int 2
  %wide = torch.operator "acme.widen"(%x, %two) : (!torch.tensor<[?,3],f32>, !torch.int) -> !torch.tensor
  %y = torch.aten.linear %wide, %w, %none : !torch.tensor, !torch.tensor<[4,6],f64>, !torch.none -> !torch.tensor
  return %y : !torch.tensor
}
func.func @__torch_mlir_shape_fn.acme.widen(%sizes: !torch.list<int>, %factor: !torch.int) -> !torch.list<int> {
  %last = torch.constant.int -1
  %copy = torch.aten.list.t %sizes : !torch.list<int> -> !torch.list<int>
  %width = torch.aten.__getitem__.t %sizes, %last : !torch.list<int>, !torch.int -> !torch.int
  %wider = torch.aten.mul.int %width, %factor : !torch.int, !torch.int -> !torch.int
  %same = torch.aten._set_item.t %copy, %last, %wider : !torch.list<int>, !torch.int, !torch.int -> !torch.list<int>
  return %copy : !torch.list<int>
}
func.func @__torch_mlir_dtype_fn.acme.widen(%x: !torch.tuple<int, int>, %factor: !torch.int) -> !torch.int {
  %float64 = torch.constant.int 7
  return %float64 : !torch.int
}
