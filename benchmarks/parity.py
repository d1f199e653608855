"""Compares plantjax's logits with timm's, from the same weights and the same photos.

    python benchmarks/parity.py --data PHOTOS_DIR --peer-python TIMM_ENV/bin/python

Xception gets random weights and BatchNorm statistics, through a file as timm saves it.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

from plantjax.augment.preprocessing import Preprocessing
from plantjax.core import hardware
from plantjax.data.images import decode, files
from plantjax.models import pretrained
from plantjax.models.kernels import KERNELS
from plantjax.models.network import Network

TOLERANCE = 1e-3
PHOTOS, SIZE = 16, 224


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with timm")
    args = parser.parse_args()
    paths = list(files.photos_under(args.data))
    chosen = itertools.islice(paths, 0, None, max(len(paths) // PHOTOS, 1))
    views = Preprocessing(SIZE, 0.875).views
    images = np.concatenate([views(decode.with_short_side(p, 256), "centre") for p in chosen])
    kernels, passed = KERNELS[hardware.start().kernels], True
    for model in ("resnet18", "resnet34", "resnet50", "xception"):
        with tempfile.TemporaryDirectory() as folder, jax.default_matmul_precision("highest"):
            name, saved = (
                pretrained.full_name("imagenet", model),
                Path(folder, "weights.safetensors"),
            )
            random = [saved] if model == "xception" else []
            np.save(Path(folder, "images.npy"), images)
            peer = Path(__file__).with_name("timm_logits.py")
            subprocess.run([args.peer_python, peer, name, folder, *random], check=True)
            expected = np.load(Path(folder, "logits.npy"))

            arrays, normalisation = pretrained.read(str(saved) if random else name, model)
            network = Network(
                model, outputs=1000, image_size=SIZE, dtype="float32", kernels=kernels
            )
            logits = jax.jit(network.infer, compiler_options=dict(kernels.compiler_options))(
                network.shapes.replaced(arrays),
                Preprocessing(SIZE, 0.875, *normalisation).normalise(images),
            )
        error, spread = np.abs(logits - expected).max(), expected.std(axis=0).mean()
        print(f"{name}: within {error:.1e} on {len(images)} photos, which differ by {spread:.2f}")
        passed &= bool(error < TOLERANCE)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
