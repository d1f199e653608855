"""Validates what a user wrote, turns it into a `Config`, and compares configs."""

import ast
import dataclasses
import json
import math
import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any

from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict

from plantjax.config import schema
from plantjax.config.schema import Config, Key
from plantjax.core.errors import UserError, suggestion

_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}


# Overriding one of these keys resets the config file's setting that would take precedence.
RESET_BY_OVERRIDE = {
    "train.epochs": {"train.least_steps": 0},
    "data.val_fraction": {"data.val_per_class": 0},
    "data.test_fraction": {"data.test_per_class": 0},
}
_SNAPSHOT = "_snapshot"


def default_config() -> ConfigDict:
    """Returns a config with every key at its default, for a config file to change."""
    defaults = {name: key.default for name, key in schema.keys().items()}
    # Type checks are left to `resolve`, whose messages name the key.
    return ConfigDict(unflatten_dict(defaults, sep=".") | {"segmenter": {}}, type_safe=False)


def resolve(
    config: ConfigDict | Mapping[str, Any], overrides: Mapping[str, Any] | None = None
) -> Config:
    """Applies `overrides`, given by dotted name, then validates and fills in the defaults."""
    values = _with_overrides(config, changed_since_loading(config) | dict(overrides or {}))
    return restore(unflatten_dict(validate(values), sep="."))


def with_snapshot(config: ConfigDict | Mapping[str, Any]) -> ConfigDict:
    """Attaches a snapshot of a file's values, so that later changes count as overrides."""
    values = _with_overrides(config, changed_since_loading(config))
    nested = {"segmenter": {}} | unflatten_dict(values, sep=".")
    result = ConfigDict(nested, type_safe=False)
    object.__setattr__(result, _SNAPSHOT, values)
    return result


def changed_since_loading(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """Returns the changed values by dotted name; none if the config is not from a file."""
    now = _with_overrides(config, {})
    before = getattr(config, _SNAPSHOT, now)
    return {name: v for name, v in now.items() if repr(before.get(name)) != repr(v)}


def _with_overrides(
    config: ConfigDict | Mapping[str, Any], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    values = flatten_dict(ConfigDict(config).to_dict(), sep=".")
    for name in overrides:
        values |= RESET_BY_OVERRIDE.get(name, {})
    return values | dict(overrides)


def validate(values: Mapping[str, Any]) -> dict[str, Any]:
    """Converts values, given by dotted name, to their keys' types and checks their limits."""
    keys = schema.keys()
    for name in {name.removeprefix("segmenter.") for name in values} - keys.keys():
        section = [known for known in keys if known.split(".")[0] == name.split(".")[0]]
        raise UserError(f"There is no config key {name}. {suggestion(name, section or keys)}")
    return {
        name: _check_value(name, value, keys[name.removeprefix("segmenter.")])
        for name, value in values.items()
    }


def restore(values: Mapping[str, Any]) -> Config:
    """Builds a config from nested values that are already validated, such as a run folder's."""
    fields = dict(values)
    for field in dataclasses.fields(Config):
        if isinstance(field.type, type) and dataclasses.is_dataclass(field.type):
            section = values.get(field.name, {}).items()
            fields[field.name] = field.type(  # JSON has no tuples.
                **{name: tuple(v) if isinstance(v, list) else v for name, v in section}
            )
    # Drop disabled augmentations: they may have been registered by an unrelated config file.
    enabled = {name: value for name, value in values.get("augment", {}).items() if value}
    fields["augment"] = default_config().augment.to_dict() | enabled
    # The round trip turns tuples into lists, so that this equals the stored config.
    fields["segmenter"] = json.loads(json.dumps(values.get("segmenter", {})))
    return Config(**fields)


def flat(config: Config) -> dict[str, Any]:
    """Returns every value by its dotted name."""
    return flatten_dict(dataclasses.asdict(config), sep=".")


def replaced(config: Config, changes: Mapping[str, Any]) -> Config:
    """Returns a copy with unvalidated `changes`, by dotted name such as "train.epochs"."""
    fields = unflatten_dict(dict(changes), sep=".")
    sections = {
        name: dataclasses.replace(getattr(config, name), **values)
        for name, values in fields.items()
        if isinstance(values, dict)
    }
    return dataclasses.replace(config, **fields | sections)


def diff(old: Config, new: Config) -> dict[str, Any]:
    before = flat(old)
    return {name: value for name, value in flat(new).items() if before.get(name) != value}


def as_text(values: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value_text(value)}" for name, value in values.items())


def value_text(value: Any) -> str:
    """Formats a value as it would be written on the command line."""
    if isinstance(value, tuple):
        return f"[{','.join(map(repr, value))}]"
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def recipe_changes(old: Config, new: Config) -> list[str]:
    """Describes each difference that prevents resuming a run of `old` with `new`."""
    before, after = flat(old), flat(new)
    keys = schema.keys()
    return [
        f"{name}: was {before.get(name)!r}, is now {after.get(name)!r}"
        for name in before | after
        if before.get(name) != after.get(name) and (name not in keys or keys[name].role == "recipe")
    ]


def _check_value(name: str, value: Any, key: Key) -> Any:
    if isinstance(key.default, tuple):
        item_key = dataclasses.replace(key, default=key.item_type())
        return tuple(_check_value(name, item, item_key) for item in _parse_list(name, value))
    kind = type(key.default)
    try:
        value = _convert(str(value) if key.choices else value, kind)
    except (ValueError, KeyError):
        raise UserError(f"{name} takes {_TYPE_NAMES[kind]}, not {value!r}.") from None
    if key.choices and value not in key.choices:
        raise UserError(f"{name}={value} is not available. {suggestion(value, key.choices)}")
    if kind in (int, float) and not (math.isfinite(value) and key.minimum <= value <= key.maximum):
        limit = "or more" if key.maximum == math.inf else f"to {key.maximum}"
        raise UserError(f"{name}={value} is out of range; use {key.minimum} {limit}.")
    return value


def _parse_list(name: str, value: Any) -> Sequence[Any]:
    """Parses a list value, given as a list, as a,b or as "['a,1', 'b']"."""
    if isinstance(value, str) and value.startswith(("[", "(")):
        try:
            value = ast.literal_eval(value)
        except (ValueError, SyntaxError):
            raise UserError(f"""{name} takes a,b or "['a', 'b']", not {value}.""") from None
    elif isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value if isinstance(value, list | tuple) else [value]


def _convert(value: Any, kind: type) -> Any:
    if kind is bool:
        return _BOOLEANS[str(value).lower()]
    if kind is str and isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if kind is not str and isinstance(value, str | numbers.Real):
        return kind(str(value))  # Via str, so that int rejects 2.5 and does not truncate it.
    raise ValueError(value)
