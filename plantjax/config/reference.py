"""Prints docs/config.md from the schema."""

from plantjax.config import schema

_INTRODUCTION = """\
# Config keys

<!-- Generated: python -m plantjax.config.reference > docs/config.md -->

A config file's `get_config()` changes `plantjax.default_config()`, or another config from
`plantjax.load_config(name)`, and returns it. `--config.KEY=VALUE` overrides any key. A list is
written `a,b`, or `"['a,1', 'b']"` where an item holds a comma.

Each `augment` key sets the strength or probability of one augmentation. 0 turns it off without
changing the others' random draws. With `augment.crop=0`, training sees the same centre view as
validation.

`segmenter.KEY` changes any key for the segmenter that a counter
[trains first](counting.md#with-a-segmenter).

When you resume a run, only the keys marked † may change, and only if they still lead to the same
photos, labels and groups.

| key | default | meaning |
|---|---|---|
"""


def markdown() -> str:
    rows = []
    for name, key in schema.keys().items():
        choices = ", ".join(f"`{choice}`" for choice in key.choices)
        text = f"{key.description} One of {choices}." if choices else key.description
        default = "" if key.default in ("", ()) else f"`{key.default}`"
        rows.append(f"| `{name}`{'' if key.role == 'recipe' else ' †'} | {default} | {text} |\n")
    return _INTRODUCTION + "".join(rows)


if __name__ == "__main__":
    print(markdown(), end="")
