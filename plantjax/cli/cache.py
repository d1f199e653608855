"""`plantjax cache`: shows or clears the cache."""

import argparse

from plantjax.core import cache_space, console, storage


def run(args: argparse.Namespace) -> None:
    if args.clear:
        cache_space.clear()
    console.say(f"The cache is {storage.cache_folder()}. PLANTJAX_CACHE moves it.")
    for kind, size in cache_space.sizes().items():
        console.say(f"{size / 1e9:8.3f} GB  {kind}")
