// RUN: torchopt %s '-torch-backend-to-stablehlo-backend-pipeline=whole-ops=aten.silu,acme.scale' | FileCheck %s
// RUN: torchopt %s '-torch-backend-to-tosa-backend-pipeline=whole-ops=aten.silu,acme.scale' | FileCheck %s --check-prefix=TOSA
// RUN: torchopt %s '-torch-keep-whole-ops=custom-ops=aten.silu' | FileCheck %s --check-prefix=MARKED

!t = !torch.vtensor<[2],f32>

// Equal ops share one decomposition. An op without any is a custom call.
// CHECK:     stablehlo.composite "aten.silu" {{.*}} decomposition = @[[BODY:[a-z0-9_]+]]
// CHECK:     stablehlo.composite "aten.silu" {{.*}} decomposition = @[[BODY]]
// CHECK:     stablehlo.custom_call @acme.scale({{.*}}arg1 = 3 : i64
// CHECK:     func.func private @[[BODY]](
// CHECK-NOT: func.func

// TOSA-NOT:  tosa.custom
// TOSA:      tosa.sigmoid
// TOSA:      tosa.custom {{.*}}domain_name = "acme"{{.*}}operator_name = "scale"

// MARKED:      torch.aten.silu {{.*}} = "aten.silu"
// MARKED-NOT:  call
func.func @forward(%x: !t) -> !t {
  %three = torch.constant.int 3
  %0 = torch.aten.silu %x : !t -> !t
  %1 = torch.aten.silu %0 : !t -> !t
  %2 = torch.operator "torch.acme.scale"(%1, %three) : (!t, !torch.int) -> !t
  return %2 : !t
}
