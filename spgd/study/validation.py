"""Checking a block of params.yaml against the dataclass that describes it."""

import json
from collections.abc import Collection
from dataclasses import MISSING, fields, is_dataclass
from typing import Any, TypeVar, get_origin, get_type_hints

from spgd.errors import UserError
from spgd.study.rules import BY_TYPE, Rule

PROFILES = ("quick", "paper")
Block = TypeVar("Block")


def parse_block(kind: type[Block], block: Any, key: str, profile: str, **given: Any) -> Block:
    """Build `kind` from a block, or name the first key that is wrong and what it allows."""
    hints = get_type_hints(kind, include_extras=True)
    wanted = {field.name: field for field in fields(kind) if field.name not in given}  # type: ignore[arg-type]
    if not isinstance(block, dict):
        raise refusal(key, block, f"a block with the keys {', '.join(wanted)}")
    check_keys(block, wanted, key)
    values = {}
    for name, field in wanted.items():
        path, hint = f"{key}.{name}".lstrip("."), hints[name]
        if name not in block and (field.default, field.default_factory) != (MISSING, MISSING):
            continue
        value = _for_profile(block.get(name, MISSING), path, profile)
        if isinstance(hint, type) and is_dataclass(hint):
            values[name] = parse_block(hint, value, path, profile)
        else:
            values[name] = parse_value(_rule(hint), value, path)
    return kind(**values, **given)


def parse_value(rule: Rule, value: Any, key: str) -> Any:
    if not rule.holds(value):
        raise refusal(key, value, rule.allowed)
    return rule.normalise(value)


def check_keys(block: dict[Any, Any], known: Collection[str], key: str) -> None:
    for name in block:
        if name not in known:
            path = f"{key}.{name if str(name).isprintable() else repr(name)}".lstrip(".")
            raise UserError(f"{path}: no such setting; allowed: {', '.join(known)}")


def refusal(key: str, value: Any, allowed: str) -> UserError:
    found = "missing" if value is MISSING else f"got {json.dumps(value, default=str)[:160]}"
    return UserError(f"{key}: {found}; allowed: {allowed}")


def _rule(hint: Any) -> Rule:
    if hasattr(hint, "__metadata__"):
        return hint.__metadata__[0]
    return BY_TYPE.get(
        get_origin(hint) or hint, Rule("any value", lambda value: value is not MISSING)
    )


def _for_profile(value: Any, key: str, profile: str) -> Any:
    """Resolve a value written as `{quick: …, paper: …}`."""
    if not (isinstance(value, dict) and value.keys() & PROFILES):
        return value
    check_keys(value, PROFILES, key)
    if profile not in value:
        raise refusal(f"{key}.{profile}", MISSING, "a value for each profile, or one for all")
    return value[profile]
