"""One rule's condition, judged by Cedar."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import cedarpy
import msgspec

from sealtrail.policy.compiler import Compiler, Json
from sealtrail.policy.rules import Mistake
from sealtrail.policy.syntax import TYPES_OF, Node
from sealtrail.policy.tracing import Request, Trace, truth_of
from sealtrail.policy.values import Slots, Unfit

_REMEMBERED_TRACES = 256
_NO_ENTITIES = cedarpy.Entities.from_json_str("[]")
_ANY_REQUEST = {variable: (kinds[0], "") for variable, kinds in TYPES_OF.items()}
_EMPTY_SLOT = re.compile(r"`: record does not have the attribute `(v\d+_\d+)`")
_EXTENSION = re.compile(r"`: error while evaluating `(\w+)` extension function")
_EXAMPLES = {"ip": "10.0.0.0/8", "datetime": "2027-01-31T09:00:00Z", "duration": "1h30m"}


class Condition:
    """A rule's `when` and `unless` clauses, and the answers that Cedar has given for them."""

    def __init__(self, tree: Node) -> None:
        self.tree = tree
        self.answers: dict[Trace, bool] = {}
        self._compiler = Compiler(tree)
        try:
            self._policies = _permit(self._compiler.compile())
        except ValueError:
            raise Mistake("the rule is nested too deep for Cedar. Split it") from None
        for node in tree.walk():
            if node.op in _EXAMPLES and node.args[0].op == "Value":
                _check_literal(node.op, node.args[0].data)

    def holds(self, context: Mapping[str, Any], request: Request, trace: Trace = None) -> bool:
        """Cedar's answer, which is remembered by `trace`. Raises `Unfit` if it has none."""
        if (answer := self.answers.get(trace)) is not None:
            return answer
        slots = Slots(self._compiler.literals)
        for site in self._compiler.sites:
            site.fill(context, slots)
        response = _ask(self._policies, request, slots.values)
        if errors := response.diagnostics.errors:
            raise _cause(errors[0], slots)
        answer = response.allowed
        # They differ if a value changed between the two readings.
        if answer is truth_of(trace):
            if len(self.answers) >= _REMEMBERED_TRACES:
                self.answers.clear()
            self.answers[trace] = answer
        return answer


def _permit(condition: Json) -> cedarpy.PolicySet:
    """Every rule goes to Cedar as a permit, so that it allows if the rule matches."""
    anything = {variable: {"op": "All"} for variable in TYPES_OF}
    rule = {"effect": "permit", **anything, "conditions": [{"kind": "when", "body": condition}]}
    document = {"staticPolicies": {"0": rule}, "templates": {}, "templateLinks": []}
    return cedarpy.PolicySet.from_json_str(msgspec.json.encode(document).decode())


def _ask(
    policies: cedarpy.PolicySet, request: Request, context: dict[str, Any]
) -> cedarpy.AuthzResult:
    asked: dict[str, Any] = {key: {"type": kind, "id": id} for key, (kind, id) in request.items()}
    asked["context"] = msgspec.json.encode(context).decode()
    return cedarpy.is_authorized(asked, policies, _NO_ENTITIES)


def _cause(error: str, slots: Slots) -> Unfit:
    """Why a rule failed, in our words: Cedar's own may quote a value."""
    at = error.find("`: ")
    if empty := _EMPTY_SLOT.match(error, at):
        return slots.faults[empty[1]]
    if error.startswith("`: integer overflow", at):
        return Unfit("its arithmetic has too many digits to be exact")
    if extension := _EXTENSION.match(error, at):
        return Unfit(f"a value is not valid for {extension[1]}")
    return Unfit("its condition cannot be evaluated on these values")


def _check_literal(function: str, text: str) -> None:
    value = {function: [{"Value": text}]}
    if not _ask(_permit({"==": {"left": value, "right": value}}), _ANY_REQUEST, {}).allowed:
        advice = f'Write it as in {function}("{_EXAMPLES[function]}")'
        raise Mistake(f"{text!r} is not a valid {function}. {advice}", f'"{text}"')
