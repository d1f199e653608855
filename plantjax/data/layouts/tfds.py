"""Exports a TensorFlow Datasets data set once, as photos and a table, without TensorFlow."""

import contextlib
import functools
import glob
import io
import os
import types
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from PIL import Image

from plantjax.core import console, csv_files, storage
from plantjax.core.errors import UserError, first_line
from plantjax.data.index import parse_split_name
from plantjax.data.layouts import tables

# TFDS's links for `beans` are dead. The Makerere AI Lab, which made it, has the archives here.
BEANS_REPOSITORY = "AI-Lab-Makerere/beans"
BEANS_REVISION = "27aa014ce09b193e1a6f58112d4a66e0eddb69c5"


def fetch(name: str) -> Path:
    if ":" in name:  # A namespace, from which TFDS would download code and run it.
        raise UserError(f"tfds:{name} is not one of TFDS's own data sets, such as tfds:beans.")
    entry = f"data/tfds-{urllib.parse.quote(name, safe='')}"
    return storage.cached(entry, functools.partial(_export, name))


def _export(name: str, root: Path) -> None:
    builder = _prepare(name)
    import tensorflow_datasets as tfds

    labels = builder.info.features["label"]
    splits = list(filter(parse_split_name, builder.info.splits))
    total = sum(builder.info.splits[split].num_examples for split in splits)
    rows = []
    with console.progress("unpacking", total) as bar:
        for split in splits:
            (root / split).mkdir()
            encoded = {"image": tfds.decode.SkipDecoding()}
            for i, example in enumerate(builder.as_data_source(split, decoders=encoded)):
                bar.advance()
                if example["label"] < 0:  # A test split whose labels are withheld.
                    continue
                with Image.open(io.BytesIO(example["image"])) as photo:
                    file = f"{split}/{i}.{'png' if photo.format == 'PNG' else 'jpg'}"
                (root / file).write_bytes(example["image"])
                rows.append((file, labels.int2str(example["label"]), split))
    csv_files.write(root / tables.DEFAULT_NAME, ("file", "label", "split"), rows)


def _prepare(name: str) -> Any:
    import tensorflow_datasets as tfds  # Slow to import, and needed once.

    # The default is not ~/tensorflow_datasets, where other programs expect another file format.
    data_dir = os.environ.get("TFDS_DATA_DIR") or storage.cache_folder() / "downloads" / "tfds"
    try:
        builder = tfds.builder(name, data_dir=data_dir, file_format="array_record", try_gcs=False)
        features = dict(builder.info.features.items())
        kinds = {"image": tfds.features.Image, "label": tfds.features.ClassLabel}
        if not all(isinstance(features.get(feature), kind) for feature, kind in kinds.items()):
            raise ValueError("it lacks the features `image` and `label`")
        with _stub_tensorflow(builder), _beans_from_the_hub(builder, Path(data_dir)):
            settings = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=settings)
    except Exception as error:  # A builder runs code of its own, which can raise anything.
        raise UserError(
            f"Could not prepare tfds:{name}: {first_line(error)}\nCheck the name and the network, "
            "or point at a folder of the photos with --config.data.path=DIR."
        ) from error
    return builder


@contextlib.contextmanager
def _beans_from_the_hub(builder: Any, data_dir: Path) -> Iterator[None]:
    """Patches only the download, so that the photos keep the order and names that runs store."""
    import huggingface_hub
    import tensorflow_datasets as tfds

    def archive(name: str) -> Path:
        if (manual := data_dir / "downloads" / "manual" / name).is_file():
            return manual
        console.say(f"Downloading {name} from the Hugging Face set {BEANS_REPOSITORY}.")
        return Path(
            huggingface_hub.hf_hub_download(
                BEANS_REPOSITORY,
                f"data/{name}",
                repo_type="dataset",
                revision=BEANS_REVISION,
                local_dir=data_dir / "downloads" / "beans",
            )
        )

    def download(_: object, urls: Sequence[str]) -> list[Path]:
        return [archive(url.rpartition("/")[2]) for url in urls]

    patch = mock.patch.object(tfds.download.DownloadManager, "download", download)
    with patch if builder.name == "beans" else contextlib.nullcontext():
        yield


@contextlib.contextmanager
def _stub_tensorflow(builder: Any) -> Iterator[None]:
    """Stubs out TensorFlow in the modules that import it only for file access."""
    from tensorflow_datasets.core import shuffle
    from tensorflow_datasets.core.download import extractor

    gfile = types.SimpleNamespace(
        GFile=open,
        exists=os.path.exists,
        remove=os.remove,
        listdir=os.listdir,
        glob=lambda pattern: sorted(glob.glob(os.fspath(pattern))),
    )
    stub = types.SimpleNamespace(
        io=types.SimpleNamespace(gfile=gfile),
        compat=types.SimpleNamespace(as_text=os.fsdecode),
        errors=types.SimpleNamespace(ResourceExhaustedError=MemoryError),
    )
    with contextlib.ExitStack() as patches:
        for module in (extractor.__name__, shuffle.__name__, type(builder).__module__):
            patches.enter_context(mock.patch(f"{module}.tf", stub, create=True))
        yield
