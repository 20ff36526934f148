// RUN: torchopt %s -torch-check-lowered | FileCheck %s
// RUN: not torchopt %s -torch-check-lowered=contract=stablehlo 2>&1 | FileCheck %s --check-prefix=OTHER

// CHECK: call @part(%arg0)
func.func @forward(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = call @part(%x) : (tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}

// The function that is called must keep the contract too.
// OTHER: error{{.*}}linalg.exp
func.func private @part(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = linalg.exp ins(%x : tensor<2xf32>) outs(%x : tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}
