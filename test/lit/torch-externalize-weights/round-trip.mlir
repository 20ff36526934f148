// RUN: rm -f %t.safetensors
// RUN: torchopt %s --torch-externalize-weights="file=%t.safetensors min-bytes=12" -o %t.small.mlir
// RUN: FileCheck %s < %t.small.mlir
// RUN: torchopt %t.small.mlir --torch-internalize-weights=file=%t.safetensors -o %t.back.mlir
// RUN: torchopt %s | diff - %t.back.mlir
// RUN: %exits 1 torchopt %t.small.mlir --torch-internalize-weights=file=%t.absent 2>&1 | FileCheck %s --check-prefix=ABSENT

// CHECK: dense_resource<weight_{{[0-9a-f]+}}> : tensor<3xf32>
// CHECK: dense_resource<weight_{{[0-9a-f]+}}> : tensor<2xsi64>
// CHECK: dense<1.000000e+00> : tensor<100xf32>
// CHECK-NOT: dialect_resources
// ABSENT: error: cannot read the weights file `{{.*}}.absent`: No such file or directory
func.func @forward() -> (!torch.vtensor<[3],f32>, !torch.vtensor<[2],si64>, !torch.vtensor<[100],f32>) {
  %resource = torch.vtensor.literal(dense_resource<fc.bias> : tensor<3xf32>) : !torch.vtensor<[3],f32>
  %dense = torch.vtensor.literal(dense<[1, -2]> : tensor<2xsi64>) : !torch.vtensor<[2],si64>
  %splat = torch.vtensor.literal(dense<1.0> : tensor<100xf32>) : !torch.vtensor<[100],f32>
  return %resource, %dense, %splat : !torch.vtensor<[3],f32>, !torch.vtensor<[2],si64>, !torch.vtensor<[100],f32>
}

{-# dialect_resources: { builtin: { fc.bias: "0x040000000000803F0100C07F00000080" } } #-}
