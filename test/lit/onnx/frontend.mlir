// RUN: torchopt %s -torch-onnx-to-torch-backend-pipeline --split-input-file --verify-diagnostics | FileCheck %s

// Inner values need no types, and shape arithmetic leaves no tensors behind.
// CHECK-LABEL: func.func @reshaped(
// CHECK-NOT:     onnx
// CHECK:         torch.aten.view {{.*}} -> !torch.vtensor<[3,2],f32>
func.func @reshaped(%x: !torch.vtensor<[2,3],f32>, %like: !torch.vtensor<[3,2],f32>) -> !torch.vtensor attributes {torch.onnx_meta.opset_version = 21 : si64} {
  %shape = torch.operator "onnx.Shape"(%like) : (!torch.vtensor<[3,2],f32>) -> !torch.vtensor
  %y = torch.operator "onnx.Reshape"(%x, %shape) : (!torch.vtensor<[2,3],f32>, !torch.vtensor) -> !torch.vtensor
  return %y : !torch.vtensor
}

// -----

func.func @text(%x: !torch.vtensor<[2],si64>) -> !torch.vtensor attributes {torch.onnx_meta.opset_version = 21 : si64} {
  // expected-error@+1 {{ONNX's `StringSplit` (opset 21) is not supported: it works on text}}
  %y = torch.operator "onnx.StringSplit"(%x) : (!torch.vtensor<[2],si64>) -> !torch.vtensor
  return %y : !torch.vtensor
}

// -----

// Other importers do not say which domain an op is from, and a reduced file may not list it at all.
// CHECK-LABEL: func.func @contrib(
// CHECK:         torch.aten.gelu
func.func @contrib(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor attributes {torch.onnx_meta.opset_version = 17 : si64} {
  %y = torch.operator "onnx.BiasGelu"(%x, %x) : (!torch.vtensor<[2],f32>, !torch.vtensor<[2],f32>) -> !torch.vtensor
  return %y : !torch.vtensor
}

// -----

func.func @no_opset(%x: !torch.vtensor<[2,3,4],f32>) -> !torch.vtensor {
  // expected-error@+1 {{its meaning depends on the opset}}
  %y = torch.operator "onnx.Softmax"(%x) : (!torch.vtensor<[2,3,4],f32>) -> !torch.vtensor
  return %y : !torch.vtensor
}
