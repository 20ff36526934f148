// RUN: torchopt %s --torch-decompose --torch-backend-to-tosa-backend-pipeline --check-numerics | FileCheck %s

// TOSA has no complex type, and needs none when only values in the middle are complex.
// CHECK-LABEL: func.func @filter(
// CHECK-NOT:     complex
// CHECK:         tosa.matmul
// CHECK-NOT:     complex
// CHECK:         return
func.func @filter(%x: !torch.vtensor<[2,12],f32>) -> !torch.vtensor<[2,12],f32> {
  %none = torch.constant.none
  %last = torch.constant.int -1
  %0 = torch.aten.fft_rfft %x, %none, %last, %none : !torch.vtensor<[2,12],f32>, !torch.none, !torch.int, !torch.none -> !torch.vtensor<[2,7],complex<f32>>
  %1 = torch.aten.mul.Tensor %0, %0 : !torch.vtensor<[2,7],complex<f32>>, !torch.vtensor<[2,7],complex<f32>> -> !torch.vtensor<[2,7],complex<f32>>
  %2 = torch.operator "torch.aten.fft_irfft"(%1, %none, %last, %none) : (!torch.vtensor<[2,7],complex<f32>>, !torch.none, !torch.int, !torch.none) -> !torch.vtensor<[2,12],f32>
  return %2 : !torch.vtensor<[2,12],f32>
}
