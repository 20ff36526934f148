// RUN: torchopt %s -torch-propagate-tosa-layout | FileCheck %s

// Its scales lie along the last dimension.
// CHECK-LABEL: func.func @a_rescale_by_channel_stays(
// CHECK:         tosa.transpose
// CHECK-NEXT:    tosa.rescale
func.func @a_rescale_by_channel_stays(%x: tensor<1x3x2x4xi8>) -> tensor<1x4x3x2xi8> {
  %multipliers = "tosa.const"() {values = dense<1073741824> : tensor<2xi32>} : () -> tensor<2xi32>
  %shifts = "tosa.const"() {values = dense<[31, 32]> : tensor<2xi8>} : () -> tensor<2xi8>
  %zero = "tosa.const"() {values = dense<0> : tensor<1xi8>} : () -> tensor<1xi8>
  %0 = tosa.transpose %x {perms = array<i32: 0, 3, 1, 2>} : (tensor<1x3x2x4xi8>) -> tensor<1x4x3x2xi8>
  %1 = "tosa.rescale"(%0, %multipliers, %shifts, %zero, %zero) {scale32 = true, rounding_mode = #tosa.rounding_mode<SINGLE_ROUND>, per_channel = true, input_unsigned = false, output_unsigned = false} : (tensor<1x4x3x2xi8>, tensor<2xi32>, tensor<2xi8>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x4x3x2xi8>
  return %1 : tensor<1x4x3x2xi8>
}
