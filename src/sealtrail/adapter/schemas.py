"""A call's arguments as the tool's body will get them, as far as its input schema tells."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from operator import is_
from typing import Any
from urllib.parse import unquote

from sealtrail.errors import BadInput
from sealtrail.jsondata import mapping, parse_strictly

MAX_DEPTH = 64
Schema = dict[str, Any]

_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_TRUTHS = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "on"), True),
    **dict.fromkeys(("0", "false", "f", "no", "n", "off"), False),
}
_COMBINING = frozenset({"$ref", "allOf", "anyOf", "oneOf"})
_MAX_FORMS = 256
_NOT_LETTERS = re.compile(r"(?s)\0.*|[\W_]")


class Unclear(BadInput):
    """A server could read this in another way than a rule does. The text quotes no value."""


def check_spelling(given: Iterable[str], known: Collection[str]) -> None:
    """Some servers ignore case or punctuation in a name, and would act on what no rule read."""
    if others := [name for name in given if name not in known]:
        folded = {_fold(name): name for name in known}
        for name in others:
            if meant := folded.get(_fold(name)):
                raise Unclear(f"A name could be taken for {meant!r}. Spell it exactly so")


def validate(arguments: dict[str, Any], schema: Schema) -> None:
    """For an approver's edit. Raises `BadInput` if the schema rules the arguments out."""
    from jsonschema import Draft202012Validator, exceptions, validators
    from referencing import Registry

    kind = validators.validator_for(schema, default=Draft202012Validator)
    # With a registry of its own, it fetches no schema that the server refers to.
    validator = kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER)
    if error := exceptions.best_match(validator.iter_errors(arguments)):
        raise BadInput(f"{'.'.join(map(str, error.absolute_path)) or 'args'}: {error.message}")


def conform(arguments: dict[str, Any], schema: object) -> tuple[dict[str, Any], dict[str, Any]]:
    """What to send, and what to judge: the same values, the second with defaults filled in.

    Defaults are not sent, since a tool that updates a record may tell them from given values.
    What is sent is the very object that was given, wherever nothing in it is converted.
    """
    return _Reader(mapping(schema)).conform(arguments, schema, 0)


class _Reader:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._known: dict[int, list[Schema]] = {}

    def conform(self, value: Any, schema: object, depth: int) -> tuple[Any, Any]:
        if depth > MAX_DEPTH:
            raise Unclear(f"The arguments are nested more than {MAX_DEPTH} deep")
        forms = self._forms(schema)
        value = _converted(value, forms)
        if isinstance(value, dict):
            return self._object(value, _chosen(value, forms), depth + 1)
        if isinstance(value, list):
            form = _chosen(value, forms)
            first = _list(form.get("prefixItems", form.get("items")))
            pairs = [
                self.conform(item, first[n] if n < len(first) else form.get("items"), depth + 1)
                for n, item in enumerate(value)
            ]
            sent = [each for each, _ in pairs]
            return value if all(map(is_, sent, value)) else sent, [each for _, each in pairs]
        return value, value

    def _object(self, value: dict[str, Any], form: Schema, depth: int) -> tuple[Any, Any]:
        declared, others = mapping(form.get("properties")), form.get("additionalProperties")
        check_spelling(value, declared)
        if "patternProperties" in form:
            others = None
        if others is False and value.keys() - declared.keys():
            raise Unclear("The call has an argument that the tool's schema rules out")
        sent, judged = {}, {}
        for name, item in value.items():
            sent[name], judged[name] = self.conform(item, declared.get(name, others), depth)
        for name, schema in declared.items():
            if judged.get(name) is None:
                forms = self._forms(schema)
                takes_null = any(not _types(each) or "null" in _types(each) for each in forms)
                if "default" in forms[0] and not (name in value and takes_null):
                    judged[name] = forms[0]["default"]
        return value if all(map(is_, sent.values(), value.values())) else sent, judged

    def _forms(self, schema: object) -> list[Schema]:
        """The plain schemas that a value may meet, with references and combinations resolved."""
        if not isinstance(schema, dict):
            return [{}]
        if _COMBINING.isdisjoint(schema):
            return [schema]
        if id(schema) not in self._known:
            self._known[id(schema)] = [{}]  # What a circle of references comes to.
            forms = [schema]
            for choices in self._parts(schema):
                forms = [_merged(choice, form) for form in forms for choice in choices][:_MAX_FORMS]
            self._known[id(schema)] = forms
        return self._known[id(schema)]

    def _parts(self, schema: Schema) -> Iterator[list[Schema]]:
        if isinstance(reference := schema.get("$ref"), str) and reference.startswith("#"):
            target: object = self._root
            for step in unquote(reference).split("/")[1:]:
                if isinstance(target, list):
                    target = {str(n): item for n, item in enumerate(target)}
                target = mapping(target).get(step.replace("~1", "/").replace("~0", "~"))
            yield self._forms(target)
        yield from map(self._forms, _list(schema.get("allOf")))
        for keyword in ("anyOf", "oneOf"):
            if choices := _list(schema.get(keyword)):
                yield [form for choice in choices for form in self._forms(choice)]


def _merged(inner: Schema, outer: Schema) -> Schema:
    properties = dict(mapping(inner.get("properties")))
    for name, schema in mapping(outer.get("properties")).items():
        properties[name] = (
            {**mapping(properties[name]), **mapping(schema)} if name in properties else schema
        )
    return {**inner, **outer, "properties": properties}


def _types(form: Schema) -> list[str]:
    named = form.get("type")
    if named is None:
        values = [form["const"]] if "const" in form else _list(form.get("enum"))
        return [_TYPES[type(value)] for value in values]
    return [kind for kind in _list(named) or [named] if isinstance(kind, str)]


def _chosen(value: dict[str, Any] | list[Any], forms: list[Schema]) -> Schema:
    """The one form that the value can be of. Where that is in doubt, the schema tells nothing."""
    fitting = [form for form in forms if not _types(form) or _TYPES[type(value)] in _types(form)]
    if len(fitting) > 1 and isinstance(value, dict):
        fitting = [form for form in fitting if _may_be(value, form)]
    if len(fitting) == 1:
        return fitting[0]
    return {
        "properties": {name: None for form in fitting for name in mapping(form.get("properties"))}
    }


def _may_be(value: dict[str, Any], form: Schema) -> bool:
    for name, schema in mapping(form.get("properties")).items():
        field = mapping(schema)
        allowed = [field["const"]] if "const" in field else _list(field.get("enum"))
        if allowed and name in value and value[name] not in allowed:
            return False
    return all(name in value for name in _list(form.get("required")) if isinstance(name, str))


def _converted(value: Any, forms: list[Schema]) -> Any:
    """What a lenient server makes of a value. One that fits no type is left for a rule to deny."""
    kind = _TYPES[type(value)]
    if len(forms) == 1 and forms[0].get("type") == kind:
        return value
    types = {kind for form in forms for kind in _types(form)}
    fits = kind in types or (kind == "integer" and "number" in types)
    fits = fits or not all(map(_types, forms))
    if kind == "string" and (structures := types & {"array", "object", "null"}):
        held = value
        with suppress(ValueError, RecursionError):
            held = parse_strictly(value)
        if (held_kind := _TYPES[type(held)]) in structures:
            # The Python SDK reads JSON out of such text and other servers do not, so nobody can
            # say what would run. Null often means "no filter", so no text ever becomes that.
            if fits or held is None:
                raise Unclear(
                    f"An argument is text that a server may read as a JSON {held_kind}. "
                    f"Send the {held_kind} itself if that is meant, without quotes"
                )
            return held
    if fits:
        return value
    if kind in ("string", "boolean") and types & {"integer", "number"}:
        for number in (int, float):
            with suppress(ValueError, ArithmeticError):
                if math.isfinite(read := number(value)) and Decimal(repr(read)) == Decimal(value):
                    return read
    if "boolean" in types and kind in ("string", "integer", "number"):
        return _TRUTHS.get(str(value).lower().removesuffix(".0"), value)
    return value


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _fold(name: str) -> str:
    return _NOT_LETTERS.sub("", name.upper().casefold())
