// A scripted module that iterates over a tensor, appends to a list, writes through a view and branches on data:
//
//     def forward(self, x):
//         rows = []
//         for row in x.unbind(0):
//             rows.append(self.linear(row))
//         y = torch.stack(rows)
//         y[:, 0].zero_()
//         if y.sum() > 0:
//             y.neg_()
//         return y
module attributes {torch.debug_module_name = "Net"} {
  func.func private @Linear.forward(%arg0: !torch.nn.Module<"Linear">, %arg1: !torch.tensor) -> !torch.tensor {
    %4 = torch.prim.GetAttr %arg0["weight"] : !torch.nn.Module<"Linear"> -> !torch.tensor
    %5 = torch.prim.GetAttr %arg0["bias"] : !torch.nn.Module<"Linear"> -> !torch.tensor
    %6 = torch.aten.linear %arg1, %4, %5 : !torch.tensor, !torch.tensor, !torch.tensor -> !torch.tensor
    return %6 : !torch.tensor
  }
  func.func private @Net.forward(%arg0: !torch.nn.Module<"Net">, %arg1: !torch.tensor {torch.type_bound = !torch.vtensor<[2,3],f32>}) -> !torch.tensor {
    %int0 = torch.constant.int 0
    %true = torch.constant.bool true
    %none = torch.constant.none
    %int1 = torch.constant.int 1
    %4 = torch.prim.ListConstruct  : () -> !torch.list<tensor>
    %5 = torch.aten.unbind.int %arg1, %int0 : !torch.tensor, !torch.int -> !torch.list<tensor>
    %6 = torch.aten.len.t %5 : !torch.list<tensor> -> !torch.int
    torch.prim.Loop %6, %true, init() {
    ^bb0(%arg2: !torch.int):
      %14 = torch.aten.__getitem__.t %5, %arg2 : !torch.list<tensor>, !torch.int -> !torch.tensor
      %15 = torch.prim.GetAttr %arg0["linear"] : !torch.nn.Module<"Net"> -> !torch.nn.Module<"Linear">
      %16 = torch.prim.CallMethod %15["forward"] (%14) : !torch.nn.Module<"Linear">, (!torch.tensor) -> !torch.tensor
      %17 = torch.aten.append.t %4, %16 : !torch.list<tensor>, !torch.tensor -> !torch.list<tensor>
      torch.prim.Loop.condition %true, iter()
    } : (!torch.int, !torch.bool) -> ()
    %7 = torch.aten.stack %4, %int0 : !torch.list<tensor>, !torch.int -> !torch.tensor
    %8 = torch.aten.slice.Tensor %7, %int0, %none, %none, %int1 : !torch.tensor, !torch.int, !torch.none, !torch.none, !torch.int -> !torch.tensor
    %9 = torch.aten.select.int %8, %int1, %int0 : !torch.tensor, !torch.int, !torch.int -> !torch.tensor
    %10 = torch.aten.zero_ %9 : !torch.tensor -> !torch.tensor
    %11 = torch.aten.sum %7, %none : !torch.tensor, !torch.none -> !torch.tensor
    %12 = torch.aten.gt.Scalar %11, %int0 : !torch.tensor, !torch.int -> !torch.tensor
    %13 = torch.aten.Bool.Tensor %12 : !torch.tensor -> !torch.bool
    torch.prim.If %13 -> () {
      %14 = torch.aten.neg_ %7 : !torch.tensor -> !torch.tensor
      torch.prim.If.yield
    } else {
      torch.prim.If.yield
    }
    return %7 : !torch.tensor
  }
  torch.class_type @Net {
    torch.attr private "linear" : !torch.nn.Module<"Linear">
    torch.method "forward", @Net.forward
  }
  torch.class_type @Linear {
    torch.attr private "weight" : !torch.tensor
    torch.attr private "bias" : !torch.tensor
    torch.method private "forward", @Linear.forward
  }
  %0 = torch.tensor.literal(dense<[[-0.00432251766, 0.309715837, -0.475185335], [-0.424894601, -0.222368971, 0.154820725]]> : tensor<2x3xf32>) : !torch.tensor<[2,3],f32>
  %1 = torch.tensor.literal(dense<[-0.0114391446, 0.457774937]> : tensor<2xf32>) : !torch.tensor<[2],f32>
  %2 = torch.nn_module {
    torch.slot "weight", %0 : !torch.tensor<[2,3],f32>
    torch.slot "bias", %1 : !torch.tensor<[2],f32>
  } : !torch.nn.Module<"Linear">
  %3 = torch.nn_module {
    torch.slot "linear", %2 : !torch.nn.Module<"Linear">
  } : !torch.nn.Module<"Net">
}
