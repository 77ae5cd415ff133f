"""What a client remembers of the daemon's operators: their schemas from `info`, and answers of `plan`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from kiln._dtypes import INDEX_TYPES, INTEGER_TYPES, STORAGE

MAX_PLANS = 1024  # for each operator

Plan = list[tuple[str, str, tuple[int, ...]]]  # the name, type and shape of each result to allocate


class Parameter(NamedTuple):
    """The defaults stand for a parameter that the schema lacks, which is sent as it is."""

    name: str
    kind: str = "unknown"
    dtypes: frozenset[str] = frozenset(STORAGE) - {"u8"}  # which only results have


class Operator:
    def __init__(self, schema: Mapping[str, Any]) -> None:
        self.parameters = {"timeout_ms": Parameter("timeout_ms", "int")}  # common to all, and so not listed
        for each in schema.get("parameters", ()):
            name = each["name"]
            self.parameters[name] = Parameter(name, each["kind"], frozenset(each.get("dtypes", ())))
        tensors = [each for each in self.parameters.values() if each.dtypes and each.kind == "tensor"]
        self.first_tensor = tensors[0].name if tensors else ""
        self.takes_integers = {each.name for each in tensors if each.dtypes & INTEGER_TYPES}
        self.results = frozenset(schema.get("results", ()))

        # An operator with the flag `grad` is a loss. Its result `grad` has the type and shape of the first
        # tensor, and `NAME_grad` those of NAME, so a training step with new lengths needs no plan.
        sources = {"grad": self.first_tensor, **{f"{each.name}_grad": each.name for each in tensors}}
        is_loss = "grad" in self.parameters
        self.gradients = {name: sources[name] for name in sources if is_loss and name in self.results}
        self.needs_plan = bool(self.results) and not self.gradients
        self.plans: dict[Any, Plan] = {}

    def remember(self, key: Any, results: Mapping[str, Any]) -> Plan:
        """Keeps an answer of `plan`. Results whose size depends on the data come in the reply.

        So do all those of an operator whose first result is i32 or i64, such as NMS. It only selects from its
        input, whose size tends to change with each call, so it is not planned again.
        """
        if results and next(iter(results.values()))["dtype"] in INDEX_TYPES:
            self.needs_plan = False
            return []
        if len(self.plans) >= MAX_PLANS:
            self.plans.clear()
        known = [(name, each) for name, each in results.items() if not each["ragged"]]
        fixed = [(name, each["dtype"], tuple(each["shape"])) for name, each in known]
        self.plans[key] = fixed
        return fixed


NO_SCHEMA = Operator({})


def operators_of(info: Mapping[str, Any]) -> dict[str, Operator]:
    """Without schemas no method is known, so each call asks again, and finds a daemon that is upgraded."""
    if info.get("operators") is None:
        return {"info": NO_SCHEMA}
    methods = dict.fromkeys(("info", *info.get("methods", ())), NO_SCHEMA)
    return methods | {name: Operator(schema) for name, schema in info["operators"].items()}
