"""Find the layers that a model wrote out, and put one op in the place of each."""

from __future__ import annotations

from torchopt.api import Module, Pass, PassContext, Trait, has_trait, legal_names, option

from . import _activations as activations
from . import _attention as attention
from . import _linear as linear
from . import _norms as norms
from . import _parameters as parameters
from . import _rotary as rotary

_SOFTMAX = [activations.softmax, activations.safe_softmax, activations.guarded_softmax]
# The rules for each op, and for the ops that it is recognized from.
RULES = {
    "torch.aten.scaled_dot_product_attention": [*_SOFTMAX, attention.attention],
    "torch.aten.group_norm": [norms.layer_norm, norms.group_norm],
    "torch.aten.layer_norm": [norms.layer_norm],
    "torch.aten.rms_norm": [norms.rms_norm],
    "torch.aten.softmax.int": [activations.softmax],
    "torch.aten._safe_softmax": _SOFTMAX,
    "torch.aten.gelu": [activations.gelu],
    "torch.aten.silu": [activations.silu],
    "torch.aten.linear": [linear.linear],
    "torch.torchopt.rotary_embedding": [rotary.rotary_embedding],
}


class TorchRecognize(Pass, name="torch-recognize"):
    """Find attention, norms, GELU, SiLU, softmax, linear layers and rotary embedding where they are written out."""

    per_function = True
    ops: tuple[str, ...] = option((), "The ops to find, such as aten.layer_norm. By default, all.")
    new_kinds: bool = option(True, "If false, find only GELU, which backends take, and ops that the module has.")

    def run(self, module: Module, ctx: PassContext) -> None:
        present = {op.name for op in module.walk() if has_trait(op.name, Trait.COMPOSITE)}
        wanted = RULES.keys() & (legal_names(self.ops) if self.ops else RULES.keys())
        if not self.new_kinds:
            wanted &= {"torch.aten.gelu", *present}
        ctx.run_pipeline(module, "torch-simplify{merge-equal-ops=false}")  # each layer of the model gets its op
        rules = dict.fromkeys(each for name, group in RULES.items() if name in wanted for each in group)
        ctx.rewrite(module, [*rules, parameters.scale, parameters.shift, parameters.narrowed])
        kept = sorted(wanted | present)
        if any(has_trait(op.name, Trait.COMPOSITE) and op.name not in kept for op in module.walk()):
            ctx.run_pipeline(module, f"torch-decompose{{composites=only legal-ops={','.join(kept)}}}")
