// The backends' dialects are loaded only for an input that names one, as text or as bytecode.
// RUN: torchopt %s | FileCheck %s
// RUN: torchopt %s -emit-bytecode | torchopt -allow-unregistered-dialect | FileCheck %s

// CHECK: = stablehlo.tanh %arg0
func.func @f(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = "stablehlo.tanh"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}
