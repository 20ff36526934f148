// RUN: torchopt %s -torch-integer-kernels --verify-diagnostics | FileCheck %s

!q = !torch.vtensor<[4,4],si8>
!f = !torch.vtensor<[4,4],f32>

// CHECK-LABEL: func.func @product(
// CHECK-NOT:     f32
// CHECK:         torchopt.integer_product{{.*}} -> !torch.vtensor<[4,4],si32>
// CHECK:         torchopt.rescale{{.*}} -> !torch.vtensor<[4,4],si8>
// CHECK-NEXT:    return
func.func @product(%steps: !q) -> !q {
  %none = torch.constant.none
  %scale = torch.constant.float 0.25
  %zero = torch.constant.int 0
  %low = torch.constant.int -128
  %high = torch.constant.int 127
  %int8 = torch.constant.int 1
  %x = torch.quantized_decomposed.dequantize_per_tensor %steps, %scale, %zero, %low, %high, %int8, %none : !q, !torch.float, !torch.int, !torch.int, !torch.int, !torch.int, !torch.none -> !f
  %y = torch.aten.mm %x, %x : !f, !f -> !f
  %result = torch.quantized_decomposed.quantize_per_tensor %y, %scale, %zero, %low, %high, %int8 : !f, !torch.float, !torch.int, !torch.int, !torch.int, !torch.int -> !q
  return %result : !q
}

// CHECK-LABEL: func.func @chain(
// CHECK-NEXT:    torch.vtensor.literal({{.*}}tensor<256xsi8>
// CHECK-NEXT:    torchopt.table
// CHECK-NEXT:    return
func.func @chain(%steps: !q) -> !q {
  %none = torch.constant.none
  %scale = torch.constant.float 0.25
  %zero = torch.constant.int 0
  %low = torch.constant.int -128
  %high = torch.constant.int 127
  %int8 = torch.constant.int 1
  %x = torch.quantized_decomposed.dequantize_per_tensor %steps, %scale, %zero, %low, %high, %int8, %none : !q, !torch.float, !torch.int, !torch.int, !torch.int, !torch.int, !torch.none -> !f
  %t = torch.aten.tanh %x : !f -> !f
  %y = torch.aten.exp %t : !f -> !f
  %result = torch.quantized_decomposed.quantize_per_tensor %y, %scale, %zero, %low, %high, %int8 : !f, !torch.float, !torch.int, !torch.int, !torch.int, !torch.int -> !q
  return %result : !q
}

// CHECK-LABEL: func.func @softmax(
// CHECK-NOT:     f32
// CHECK:         torch.aten.amax
// CHECK-NOT:     f32
// CHECK:         return
func.func @softmax(%steps: !q) -> !q {
  %none = torch.constant.none
  %scale = torch.constant.float 0.25
  %zero = torch.constant.int 0
  %low = torch.constant.int -128
  %high = torch.constant.int 127
  %int8 = torch.constant.int 1
  %x = torch.quantized_decomposed.dequantize_per_tensor %steps, %scale, %zero, %low, %high, %int8, %none : !q, !torch.float, !torch.int, !torch.int, !torch.int, !torch.int, !torch.none -> !f
  %y = torch.aten.softmax.int %x, %zero, %none : !f, !torch.int, !torch.none -> !f
  %result = torch.quantized_decomposed.quantize_per_tensor %y, %scale, %zero, %low, %high, %int8 : !f, !torch.float, !torch.int, !torch.int, !torch.int, !torch.int -> !q
  return %result : !q
}

// CHECK-LABEL: func.func @no_integer_form(
// CHECK:         torch.aten.cumsum {{.*}} -> !torch.vtensor<[4,4],f32>
func.func @no_integer_form(%steps: !q) -> !q {
  %none = torch.constant.none
  %scale = torch.constant.float 0.25
  %zero = torch.constant.int 0
  %low = torch.constant.int -128
  %high = torch.constant.int 127
  %int8 = torch.constant.int 1
  %x = torch.quantized_decomposed.dequantize_per_tensor %steps, %scale, %zero, %low, %high, %int8, %none : !q, !torch.float, !torch.int, !torch.int, !torch.int, !torch.int, !torch.none -> !f
  // expected-remark@+1 {{is left in floats}}
  %y = torch.aten.cumsum %x, %zero, %none : !f, !torch.int, !torch.none -> !f
  %result = torch.quantized_decomposed.quantize_per_tensor %y, %scale, %zero, %low, %high, %int8 : !f, !torch.float, !torch.int, !torch.int, !torch.int, !torch.int -> !q
  return %result : !q
}
