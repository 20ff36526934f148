"""The `-mlir-print-ir-*` flags, in MLIR's format."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from torchopt._core.ir.graph import IRError
from torchopt._core.ir.module import Module
from torchopt._driver.plan.catalog import class_name_of
from torchopt._driver.plan.planner import Scheduled
from torchopt._driver.request import Dumping, Printing
from torchopt._driver.run.hooks import Probe
from torchopt._driver.run.runner import functions_in

_LONGEST_FOLDER_NAME = 200


class Dumper(Probe):
    def __init__(self, dumping: Dumping, printing: Printing, log: Callable[[bytes], None]) -> None:
        self._dumping = dumping
        self._arguments = printing.arguments
        self._log = log
        self._texts_before: list[list[bytes]] = []
        self._counters: dict[tuple[str, ...], int] = {}

    def before(self, item: Scheduled, target: Any, depth: int) -> None:
        dumping = self._dumping
        wanted = dumping.before_all or item.name in dumping.before
        compared = dumping.after_change and self._wanted_after(item, False)
        ops = self._ops(item, target) if wanted or compared else []
        self._texts_before.append(list(map(_fingerprint, ops)) if compared else [])
        for op in ops if wanted else ():
            self._dump(f"Before {class_name_of(item)}", item, op)

    def after(self, item: Scheduled, target: Any, failed: bool, statistics: dict[str, int]) -> None:
        texts_before = self._texts_before.pop()
        for op in self._ops(item, target) if self._wanted_after(item, failed) else ():
            if failed or not (texts_before and _fingerprint(op) in texts_before):
                self._dump(f"After {class_name_of(item)}{' Failed' if failed else ''}", item, op)

    def _wanted_after(self, item: Scheduled, failed: bool) -> bool:
        dumping = self._dumping
        return failed if dumping.after_failure else dumping.after_all or item.name in dumping.after

    def _ops(self, item: Scheduled, target: Any) -> list[Any]:
        if not isinstance(target, Module):
            return [target]
        try:
            root = target._snapshot().operation
        except IRError as error:
            self._log(f"// The IR cannot be printed after `{item.name}`: {error}\n".encode())
            return []
        return functions_in(root) if item.nests else [root]

    def _dump(self, moment: str, item: Scheduled, op: Any) -> None:
        chain = [op]
        while chain[0].name != "builtin.module":
            chain.insert(0, chain[0].parent)
        banner, arguments = f"// -----// IR Dump {moment}: {item.element}", self._arguments
        if self._dumping.module_scope:
            symbol = _symbol(op)
            banner += f" ('{op.name}' operation{f': @{symbol}' if symbol else ''})"
        elif len(chain) > 1:
            arguments = {**arguments, "use_local_scope": True}
        shown = chain[0] if self._dumping.module_scope else op
        text = f"{banner} //----- //\n".encode() + shown.get_asm(binary=True, **arguments) + b"\n\n"
        if self._dumping.tree_dir is None:
            self._log(text)
            return
        with open(self._tree_path(chain, item.name), "wb") as file:
            file.write(text)

    def _tree_path(self, chain: list[Any], pass_name: str) -> str:
        """One folder for each enclosing op, and a file name that counts the dumps at each level."""
        folders = tuple(_file_name(f"{op.name.replace('.', '_')}_{_symbol(op) or 'no-symbol-name'}") for op in chain)
        self._counters[folders] = self._counters.get(folders, -1) + 1
        counts = [self._counters.setdefault(folders[: depth + 1], 0) for depth in range(len(folders))]
        folder = os.path.join(self._dumping.tree_dir or ".", *folders)
        os.makedirs(folder, exist_ok=True)
        return os.path.join(folder, _file_name("_".join([*map(str, counts), pass_name])) + ".mlir")


def _fingerprint(op: Any) -> bytes:
    import hashlib

    text = op.get_asm(binary=True, print_generic_op_form=True, enable_debug_info=True, use_local_scope=True)
    return hashlib.sha256(text).digest()


def _symbol(op: Any) -> str | None:
    name = op.attributes["sym_name"] if "sym_name" in op.attributes else None  # noqa: SIM401 (the map has no `get`)
    return getattr(name, "value_bytes", b"").decode(errors="replace") or None


def _file_name(text: str) -> str:
    return "".join("_" if char in "/\\" or not char.isprintable() else char for char in text)[:_LONGEST_FOLDER_NAME]
