"""Writes a value as JSON, and nothing that is not JSON."""

import json
import sys


def plain(value: object) -> object:
    """What stands in JSON for a value of a type that it lacks."""

    def is_a(module: str, *names: str) -> bool:
        # A value can only have the type if the script has imported its module.
        return module in sys.modules and isinstance(
            value, tuple(getattr(sys.modules[module], name) for name in names)
        )

    if is_a("datetime", "date", "time"):
        return value.isoformat()  # type: ignore[attr-defined]
    # As text, since a reader would round a Decimal that was written as a number.
    if is_a("decimal", "Decimal") or is_a("uuid", "UUID") or is_a("pathlib", "PurePath"):
        return str(value)
    if is_a("enum", "Enum"):
        return value.value  # type: ignore[attr-defined]
    if hasattr(type(value), "__dataclass_fields__"):
        fields = sys.modules["dataclasses"].fields(value)
        return {field.name: getattr(value, field.name) for field in fields}
    if is_a("numpy", "ndarray", "number", "bool_"):
        converted = value.tolist()  # type: ignore[attr-defined]
        # A `longdouble` gives itself.
        if type(converted) is not type(value):
            return converted
    if isinstance(value, (set, frozenset)):
        return sorted(value)
    raise TypeError(f"JSON has no form for a `{type(value).__name__}`")


ENCODER = json.JSONEncoder(allow_nan=False, default=plain)


def culprit(value: object, path: str, depth: int = 0) -> str | None:
    """The place and the nature of the first thing in `value` that JSON cannot hold."""
    if isinstance(value, float) and value - value != 0:
        return f"{path} is {value}, which JSON has no form for; use None, or text"
    if value is None or isinstance(value, (str, int, float)) or depth > 100:
        return None
    if not isinstance(value, (dict, list, tuple)):
        try:
            return culprit(plain(value), path, depth + 1)
        except TypeError:
            kind = type(value).__name__
            return f"{path} is a `{kind}`, which JSON has no form for; convert it first"
    members = value.items() if isinstance(value, dict) else enumerate(value)
    found = (culprit(member, f"{path}[{key!r:.80}]", depth + 1) for key, member in members)
    return next(filter(None, found), None)
