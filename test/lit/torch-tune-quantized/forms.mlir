// RUN: torchopt %s -torch-tune-quantized | FileCheck %s

// CHECK-LABEL: func.func @product(
// CHECK-NOT: dequantize
// CHECK: aten.matmul
// CHECK: aten.mul.Tensor
func.func @product(%arg0: !torch.vtensor<[4,8],si8>) -> !torch.vtensor<[4,16],f32> {
  %weight = torch.vtensor.literal(dense<3> : tensor<8x16xsi8>) : !torch.vtensor<[8,16],si8>
  %float5.000000e-01 = torch.constant.float 5.000000e-01
  %int0 = torch.constant.int 0
  %int-128 = torch.constant.int -128
  %int127 = torch.constant.int 127
  %int1 = torch.constant.int 1
  %none = torch.constant.none
  %float2.500000e-01 = torch.constant.float 2.500000e-01
  %0 = torch.quantized_decomposed.dequantize_per_tensor %arg0, %float5.000000e-01, %int0, %int-128, %int127, %int1, %none : !torch.vtensor<[4,8],si8>, !torch.float, !torch.int, !torch.int, !torch.int, !torch.int, !torch.none -> !torch.vtensor<[4,8],f32>
  %1 = torch.quantized_decomposed.dequantize_per_tensor %weight, %float2.500000e-01, %int0, %int-128, %int127, %int1, %none : !torch.vtensor<[8,16],si8>, !torch.float, !torch.int, !torch.int, !torch.int, !torch.int, !torch.none -> !torch.vtensor<[8,16],f32>
  %2 = torch.aten.matmul %0, %1 : !torch.vtensor<[4,8],f32>, !torch.vtensor<[8,16],f32> -> !torch.vtensor<[4,16],f32>
  return %2 : !torch.vtensor<[4,16],f32>
}
