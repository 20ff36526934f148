// RUN: torchopt %s -torch-guard-xla-rewrites --check-numerics | FileCheck %s

// CHECK-LABEL: func.func @a_divisor_is_no_constant(
// CHECK:         %[[SAME:.+]] = stablehlo.compare {{ *}}EQ, %arg0, %[[C:[a-z_0-9]+]]
// CHECK-NEXT:    %[[BY:.+]] = stablehlo.select %[[SAME]], %arg0, %[[C]]
// CHECK-NEXT:    stablehlo.divide %arg0, %[[BY]]
func.func @a_divisor_is_no_constant(%x: tensor<4xf32>) -> tensor<4xf32> {
  %c = stablehlo.constant dense<41.0> : tensor<4xf32>
  %y = stablehlo.divide %x, %c : tensor<4xf32>
  return %y : tensor<4xf32>
}

// CHECK-LABEL: func.func @constants_stay_apart(
// CHECK:         %[[HIDDEN:.+]] = stablehlo.select
// CHECK-NEXT:    stablehlo.subtract %[[HIDDEN]]
func.func @constants_stay_apart(%x: tensor<4xf32>) -> tensor<4xf32> {
  %c = stablehlo.constant dense<8388608.0> : tensor<4xf32>
  %0 = stablehlo.add %x, %c : tensor<4xf32>
  %1 = stablehlo.subtract %0, %c : tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: func.func @plain_arithmetic_stays(
// CHECK-NOT:     stablehlo.select
func.func @plain_arithmetic_stays(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %c = stablehlo.constant dense<2.0> : tensor<4xf32>
  %0 = stablehlo.add %x, %y : tensor<4xf32>
  %1 = stablehlo.add %0, %c : tensor<4xf32>
  %2 = stablehlo.multiply %1, %c : tensor<4xf32>
  %3 = stablehlo.maximum %2, %c : tensor<4xf32>
  return %3 : tensor<4xf32>
}
