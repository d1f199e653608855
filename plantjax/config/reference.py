"""Prints docs/config.md from the schema."""

from plantjax.config import schema

_INTRODUCTION = """\
# Config keys

<!-- Generated: python -m plantjax.config.reference > docs/config.md -->

A config file's `get_config()` changes `plantjax.default_config()`, or another config from
`plantjax.load_config(name)`, and returns it. `--config.KEY=VALUE` overrides any key. A list is
written `a,b`, or `"['a,1', 'b']"` where an item holds a comma.

Each `augment` key is a strength. 0 turns that augmentation off and leaves the others' random draws
as they were. With `augment.crop=0`, training sees the same centre view as validation.

`segmenter.KEY` changes any key for the segmenter that a counter
[trains first](counting.md#with-a-segmenter).

A run can be resumed with other values only for the keys marked †, and only if the photos, labels
and groups that they lead to are the same.

| key | default | meaning |
|---|---|---|
"""


def markdown() -> str:
    rows = []
    for name, key in schema.keys().items():
        choices = ", ".join(f"`{choice}`" for choice in key.choices)
        meaning = f"{key.meaning} One of {choices}." if choices else key.meaning
        default = "" if key.default in ("", ()) else f"`{key.default}`"
        rows.append(f"| `{name}`{'' if key.role == 'recipe' else ' †'} | {default} | {meaning} |\n")
    return _INTRODUCTION + "".join(rows)


if __name__ == "__main__":
    print(markdown(), end="")
