// RUN: torchopt %s -torch-narrow-stablehlo-products | FileCheck %s

// CHECK-LABEL: func.func @both_widened(
// CHECK:         %[[T:.+]] = stablehlo.transpose %arg0, {{.*}} -> tensor<4x2xbf16>
// CHECK-NEXT:    stablehlo.dot_general %arg0, %[[T]], {{.*}} -> tensor<2x2xf32>
func.func @both_widened(%x: tensor<2x4xbf16>) -> tensor<2x2xf32> {
  %0 = stablehlo.convert %x : (tensor<2x4xbf16>) -> tensor<2x4xf32>
  %1 = stablehlo.transpose %0, dims = [1, 0] : (tensor<2x4xf32>) -> tensor<4x2xf32>
  %2 = stablehlo.dot_general %0, %1, contracting_dims = [1] x [0] : (tensor<2x4xf32>, tensor<4x2xf32>) -> tensor<2x2xf32>
  return %2 : tensor<2x2xf32>
}

// CHECK-LABEL: func.func @an_f32_operand_keeps_its_bits(
// CHECK-NOT:     (tensor<2x4xbf16>, tensor<4x2xbf16>)
func.func @an_f32_operand_keeps_its_bits(%x: tensor<2x4xf32>, %y: tensor<4x2xbf16>) -> tensor<2x2xbf16> {
  %0 = stablehlo.convert %y : (tensor<4x2xbf16>) -> tensor<4x2xf32>
  %1 = stablehlo.dot_general %x, %0, contracting_dims = [1] x [0] : (tensor<2x4xf32>, tensor<4x2xf32>) -> tensor<2x2xf32>
  %2 = stablehlo.convert %1 : (tensor<2x2xf32>) -> tensor<2x2xbf16>
  return %2 : tensor<2x2xbf16>
}
