// RUN: %exits 1 torchopt %s -torch-specialize --no-repro 2> %t
// RUN: FileCheck %s < %t
// RUN: grep -c '^[^ ].*: error:' %t | grep -x 6

func.func @two_causes_in_one_function(%x: !torch.tensor<[2,3],f32>, %sizes: !torch.list<int>) -> (!torch.tensor, !torch.tensor) {
  // CHECK: .mlir:7:{{[0-9]+}}: error: `torch.aten.mm`: cannot multiply [2, 3] by [2, 3]
  %a = torch.aten.mm %x, %x : !torch.tensor<[2,3],f32>, !torch.tensor<[2,3],f32> -> !torch.tensor
  // CHECK: 2 later values are unknown only because of this
  %b = torch.aten.exp %a : !torch.tensor -> !torch.tensor
  %c = torch.aten.neg_ %b : !torch.tensor -> !torch.tensor
  // CHECK: .mlir:12:{{[0-9]+}}: error: cannot infer the rank and dtype of `torch.aten.reshape` on f32[2, 3]: the length of `shape`
  %d = torch.aten.reshape %x, %sizes : !torch.tensor<[2,3],f32>, !torch.list<int> -> !torch.tensor
  return %c, %d : !torch.tensor, !torch.tensor
}

// CHECK: .mlir:17:{{[0-9]+}}: error: argument 0 of `untyped` has no known rank: it needs a `torch.type_bound`
func.func @untyped(%x: !torch.tensor) -> !torch.tensor {
  %y = torch.aten.exp %x : !torch.tensor -> !torch.tensor
  return %y : !torch.tensor
}

func.func private @callee(%x: !torch.tensor<[2],f32>) -> !torch.tensor<[5],f32> {
  // CHECK: .mlir:24:{{[0-9]+}}: error: the result of `torch.aten.exp` is f32[2], but it is annotated as f32[5]
  %y = torch.aten.exp %x : !torch.tensor<[2],f32> -> !torch.tensor<[5],f32>
  return %y : !torch.tensor<[5],f32>
}
func.func @stale_annotation(%x: !torch.tensor<[2],f32>) -> !torch.tensor<[5],f32> {
  // CHECK: .mlir:29:{{[0-9]+}}
  %y = call @callee(%x) : (!torch.tensor<[2],f32>) -> !torch.tensor<[5],f32>
  return %y : !torch.tensor<[5],f32>
}

func.func @elided(%x: !torch.vtensor<[1,3],f32>) -> !torch.vtensor {
  %axis = torch.vtensor.literal(dense_resource<__elided__> : tensor<1xsi64>) : !torch.vtensor<[1],si64>
  %dim = torch.aten.Int.Tensor %axis : !torch.vtensor<[1],si64> -> !torch.int
  // CHECK: .mlir:37:{{[0-9]+}}: error: `torch.aten.squeeze.dim` needs the value of a constant whose data was elided
  %y = torch.aten.squeeze.dim %x, %dim : !torch.vtensor<[1,3],f32>, !torch.int -> !torch.vtensor
  return %y : !torch.vtensor
}

func.func @endless(%x: !torch.vtensor<[1],f32>) -> !torch.vtensor<[1],f32> {
  // CHECK: .mlir:43:{{[0-9]+}}: error: @endless is still calling itself at a depth of 1000
  %y = call @endless(%x) : (!torch.vtensor<[1],f32>) -> !torch.vtensor<[1],f32>
  return %y : !torch.vtensor<[1],f32>
}

// A fact that nothing needs may be lost without an error.
func.func @unused(%x: !torch.tensor<[2,3],f32>, %sizes: !torch.list<int>) -> !torch.tensor<[2,3],f32> {
  %y = torch.aten.reshape %x, %sizes : !torch.tensor<[2,3],f32>, !torch.list<int> -> !torch.tensor
  return %x : !torch.tensor<[2,3],f32>
}
