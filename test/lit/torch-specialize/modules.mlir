// RUN: torchopt %s -split-input-file -torch-specialize --check-numerics | FileCheck %s

// A shared submodule gives one weight, and each exported method one function.
// CHECK-LABEL: func.func @forward(
// CHECK-SAME:    %[[X:[a-z0-9]+]]: !torch.vtensor<[?,2],f32>) -> !torch.vtensor<[?,2],f32>
// CHECK-NEXT:    %[[W:.+]] = torch.vtensor.literal
// CHECK-NEXT:    %[[ONCE:.+]] = torch.aten.mul.Tensor %[[X]], %[[W]]
// CHECK-NEXT:    %[[TWICE:.+]] = torch.aten.mul.Tensor %[[ONCE]], %[[W]]
// CHECK-NEXT:    return %[[TWICE]]
// CHECK-LABEL: func.func @gain() -> !torch.vtensor<[2],f32>
// CHECK-NOT:   torch.nn_module
func.func private @Gain.apply(%self: !torch.nn.Module<"Gain">, %x: !torch.tensor) -> !torch.tensor {
  %w = torch.prim.GetAttr %self["w"] : !torch.nn.Module<"Gain"> -> !torch.tensor
  %y = torch.aten.mul.Tensor %x, %w : !torch.tensor, !torch.tensor -> !torch.tensor
  return %y : !torch.tensor
}
func.func private @Pair.forward(%self: !torch.nn.Module<"Pair">, %x: !torch.tensor {torch.type_bound = !torch.vtensor<[?,2],f32>}) -> !torch.tensor {
  %a = torch.prim.GetAttr %self["a"] : !torch.nn.Module<"Pair"> -> !torch.nn.Module<"Gain">
  %b = torch.prim.GetAttr %self["b"] : !torch.nn.Module<"Pair"> -> !torch.nn.Module<"Gain">
  %once = torch.prim.CallMethod %a["apply"] (%x) : !torch.nn.Module<"Gain">, (!torch.tensor) -> !torch.tensor
  %twice = func.call @Gain.apply(%b, %once) : (!torch.nn.Module<"Gain">, !torch.tensor) -> !torch.tensor
  return %twice : !torch.tensor
}
func.func private @Pair.gain(%self: !torch.nn.Module<"Pair">) -> !torch.tensor {
  %a = torch.prim.GetAttr %self["a"] : !torch.nn.Module<"Pair"> -> !torch.nn.Module<"Gain">
  %w = torch.prim.GetAttr %a["w"] : !torch.nn.Module<"Gain"> -> !torch.tensor
  return %w : !torch.tensor
}
torch.class_type @Gain {
  torch.attr private "w" : !torch.tensor
  torch.method private "apply", @Gain.apply
}
torch.class_type @Pair {
  torch.attr private "a" : !torch.nn.Module<"Gain">
  torch.attr private "b" : !torch.nn.Module<"Gain">
  torch.method "forward", @Pair.forward
  torch.method "gain", @Pair.gain
}
%w = torch.tensor.literal(dense<[0.5, 3.0]> : tensor<2xf32>) : !torch.tensor
%gain = torch.nn_module {
  torch.slot "w", %w : !torch.tensor
} : !torch.nn.Module<"Gain">
%pair = torch.nn_module {
  torch.slot "a", %gain : !torch.nn.Module<"Gain">
  torch.slot "b", %gain : !torch.nn.Module<"Gain">
} : !torch.nn.Module<"Pair">

// -----

// One method writes what another reads, so both take and return the state.
// CHECK-LABEL: func.func @forward(
// CHECK-SAME:    %[[STATE:[a-z0-9]+]]: !torch.vtensor<[],si64>) -> (!torch.vtensor<[],si64>, !torch.vtensor<[],si64>)
// CHECK-SAME:    torchopt.state = ["ticks"]
// CHECK-NEXT:    return %[[STATE]], %[[STATE]]
// CHECK-LABEL: func.func @tick(
// CHECK:         %[[NEXT:.+]] = torch.aten.add.Scalar
// CHECK-NEXT:    return %[[NEXT]] :
// CHECK-LABEL: func.func @initial_state() -> !torch.vtensor<[],si64>
// CHECK-NEXT:    dense<7>
func.func private @Clock.forward(%self: !torch.nn.Module<"Clock">) -> !torch.tensor {
  %ticks = torch.prim.GetAttr %self["ticks"] : !torch.nn.Module<"Clock"> -> !torch.tensor
  return %ticks : !torch.tensor
}
func.func private @Clock.tick(%self: !torch.nn.Module<"Clock">) -> !torch.none {
  %one = torch.constant.int 1
  %none = torch.constant.none
  %ticks = torch.prim.GetAttr %self["ticks"] : !torch.nn.Module<"Clock"> -> !torch.tensor
  %same = torch.aten.add_.Scalar %ticks, %one, %one : !torch.tensor, !torch.int, !torch.int -> !torch.tensor
  return %none : !torch.none
}
torch.class_type @Clock {
  torch.attr private "ticks" : !torch.tensor
  torch.method "forward", @Clock.forward
  torch.method "tick", @Clock.tick
}
%seven = torch.tensor.literal(dense<7> : tensor<si64>) : !torch.tensor<[],si64>
%clock = torch.nn_module {
  torch.slot "ticks", %seven : !torch.tensor<[],si64>
} : !torch.nn.Module<"Clock">
