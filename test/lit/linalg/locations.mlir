// RUN: torchopt %s -torch-backend-to-linalg-on-tensors-backend-pipeline -mlir-print-debuginfo -mlir-print-local-scope \
// RUN:   | FileCheck %s

// Equal calls are lowered once, and each copy has its own call's location, inside its body too.
// CHECK:      linalg.generic
// CHECK-NEXT:   ^bb0(%{{.*}}: f32 loc("model.py":1:0), %{{.*}}: f32 loc("model.py":1:0)):
// CHECK-NEXT:   math.tanh {{.*}} loc("model.py":1:0)
// CHECK-NEXT:   linalg.yield {{.*}} loc("model.py":1:0)
// CHECK-NEXT: } -> tensor<4xf32> loc("model.py":1:0)
// CHECK-NEXT: linalg.generic
// CHECK-NEXT:   ^bb0(%{{.*}}: f32 loc("model.py":2:0), %{{.*}}: f32 loc("model.py":2:0)):
// CHECK-NEXT:   math.tanh {{.*}} loc("model.py":2:0)
// CHECK-NEXT:   linalg.yield {{.*}} loc("model.py":2:0)
// CHECK-NEXT: } -> tensor<4xf32> loc("model.py":2:0)
func.func @twice(%x: !torch.vtensor<[4],f32>) -> !torch.vtensor<[4],f32> {
  %y = torch.aten.tanh %x : !torch.vtensor<[4],f32> -> !torch.vtensor<[4],f32> loc("model.py":1:0)
  %z = torch.aten.tanh %y : !torch.vtensor<[4],f32> -> !torch.vtensor<[4],f32> loc("model.py":2:0)
  return %z : !torch.vtensor<[4],f32>
}
