"""Turns what a user wrote into a checked `Config`, and compares two of them."""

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

_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_TRUTH = {"true": True, "false": False, "1": True, "0": False}


# What a config file sets gives way to what the user types: by typed key, the value for the other.
RESET_BY_OVERRIDE = {
    "train.epochs": {"train.least_steps": 0},
    "data.val_fraction": {"data.val_per_class": 0},
    "data.test_fraction": {"data.test_per_class": 0},
}
_AS_LOADED = "_as_loaded"


def default_config() -> ConfigDict:
    """Every key at its default, for a config file to change."""
    defaults = {name: key.default for name, key in schema.keys().items()}
    # `resolve` checks types, and its messages name the key.
    return ConfigDict(unflatten_dict(defaults, sep=".") | {"segmenter": {}}, type_safe=False)


def resolve(
    config: ConfigDict | Mapping[str, Any], overrides: Mapping[str, Any] | None = None
) -> Config:
    """Checks nested values, with `overrides` by dotted name on top, and fills in the defaults."""
    values = _with_overrides(config, changed_since_loading(config) | dict(overrides or {}))
    return restore(unflatten_dict(checked(values), sep="."))


def loaded(config: ConfigDict | Mapping[str, Any]) -> ConfigDict:
    """A file's config, which remembers its values: later changes then count as typed."""
    values = _with_overrides(config, changed_since_loading(config))
    nested = {"segmenter": {}} | unflatten_dict(values, sep=".")
    marked = ConfigDict(nested, type_safe=False)
    object.__setattr__(marked, _AS_LOADED, values)
    return marked


def changed_since_loading(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """By dotted name. Empty for a config that is not from a file."""
    now = _with_overrides(config, {})
    before = getattr(config, _AS_LOADED, now)
    return {name: v for name, v in now.items() if repr(before.get(name)) != repr(v)}


def _with_overrides(
    config: ConfigDict | Mapping[str, Any], typed: Mapping[str, Any]
) -> dict[str, Any]:
    values = flatten_dict(ConfigDict(config).to_dict(), sep=".")
    for name in typed:
        values |= RESET_BY_OVERRIDE.get(name, {})
    return values | dict(typed)


def checked(values: Mapping[str, Any]) -> dict[str, Any]:
    """Values by dotted name, each converted to its key's type and within its limits."""
    keys = schema.keys()
    for name in {name.removeprefix("segmenter.") for name in values} - keys.keys():
        section = [known for known in keys if known.split(".")[0] == name.split(".")[0]]
        raise UserError(f"There is no config key {name}. {suggestion(name, section or keys)}")
    return {
        name: _checked(name, value, keys[name.removeprefix("segmenter.")])
        for name, value in values.items()
    }


def restore(values: Mapping[str, Any]) -> Config:
    """A config from nested values that were checked before, such as a run folder's."""
    fields = dict(values)
    for field in dataclasses.fields(Config):
        if isinstance(field.type, type) and dataclasses.is_dataclass(field.type):
            section = values.get(field.name, {}).items()
            fields[field.name] = field.type(  # JSON has no tuples.
                **{name: tuple(v) if isinstance(v, list) else v for name, v in section}
            )
    # An augmentation that another config file has added, and that is off, is no part of this run.
    on = {name: value for name, value in values.get("augment", {}).items() if value}
    fields["augment"] = default_config().augment.to_dict() | on
    fields["segmenter"] = json.loads(json.dumps(values.get("segmenter", {})))  # As it is stored.
    return Config(**fields)


def flat(config: Config) -> dict[str, Any]:
    """By dotted name."""
    return flatten_dict(dataclasses.asdict(config), sep=".")


def replaced(config: Config, changes: Mapping[str, Any]) -> Config:
    """With other values, which are not checked, for some keys: "seed" or "train.epochs"."""
    fields = unflatten_dict(dict(changes), sep=".")
    sections = {
        name: dataclasses.replace(getattr(config, name), **values)
        for name, values in fields.items()
        if isinstance(values, dict)
    }
    return dataclasses.replace(config, **fields | sections)


def changes(old: Config, new: Config) -> dict[str, Any]:
    before = flat(old)
    return {name: value for name, value in flat(new).items() if before.get(name) != value}


def as_text(values: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value_text(value)}" for name, value in values.items())


def value_text(value: Any) -> str:
    """As it could be typed."""
    if isinstance(value, tuple):
        return f"[{','.join(map(repr, value))}]"
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def recipe_changes(old: Config, new: Config) -> list[str]:
    before, after = flat(old), flat(new)
    keys = schema.keys()
    return [
        f"{name}: was {before.get(name)!r}, is now {after.get(name)!r}"
        for name in before | after
        if before.get(name) != after.get(name) and (name not in keys or keys[name].role == "recipe")
    ]


def _checked(name: str, value: Any, key: Key) -> Any:
    if isinstance(key.default, tuple):
        one = dataclasses.replace(key, default=key.item())
        return tuple(_checked(name, item, one) for item in _items(name, value))
    kind = type(key.default)
    try:
        value = _converted(str(value) if key.choices else value, kind)
    except (ValueError, KeyError):
        raise UserError(f"{name} takes {_KINDS[kind]}, not {value!r}.") from None
    if key.choices and value not in key.choices:
        raise UserError(f"{name}={value} is not available. {suggestion(value, key.choices)}")
    if kind in (int, float) and not (math.isfinite(value) and key.least <= value <= key.most):
        limit = "or more" if key.most == math.inf else f"to {key.most}"
        raise UserError(f"{name}={value} is out of range; use {key.least} {limit}.")
    return value


def _items(name: str, value: Any) -> Sequence[Any]:
    """From a list, from a,b or from "['a,1', 'b']"."""
    if isinstance(value, str) and value.startswith(("[", "(")):
        try:
            value = ast.literal_eval(value)
        except (ValueError, SyntaxError):
            raise UserError(f"""{name} takes a,b or "['a', 'b']", not {value}.""") from None
    elif isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value if isinstance(value, list | tuple) else [value]


def _converted(value: Any, kind: type) -> Any:
    if kind is bool:
        return _TRUTH[str(value).lower()]
    if kind is str and isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if kind is not str and isinstance(value, str | numbers.Real):
        return kind(str(value))  # Through text, so that 2.5 is not taken for 2.
    raise ValueError(value)
