"""Packs what the GPU benchmark needs on a machine with no network: photos and missing wheels.

python benchmarks/bundle.py --data PLANTVILLAGE_DIR --out .bundle
bash .bundle/run.sh results.json      # There, from the checkout's root.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

import subsets

# What the other machine must have, besides PyTorch.
INSTALLED = (
    *("chex", "flax", "jax", "optax", "orbax-checkpoint", "numpy", "scikit-learn", "scipy"),
    *("filelock", "huggingface-hub", "jinja2", "joblib", "matplotlib", "pillow", "safetensors"),
    "tqdm",
)
# What it then still lacks to train.
WHEELS = (
    "grain",
    "array-record",
    "portpicker",
    "ml-collections",
    "platformdirs",
    "pi-heif",
    "openpyxl",
    "et-xmlfile",
)
PLATFORMS = ("manylinux_2_28", "manylinux_2_27", "manylinux_2_17", "manylinux2014")
SIZES = {"train": 2400, "val": 256, "test": 64}
LIMIT_MIB = 60  # Leaves 4 of 64 for the code.

SCRIPT = """\
#!/usr/bin/env bash
set -euo pipefail
bundle=$(dirname "$0") site=$(mktemp -d)
python3 -m pip install --quiet --no-index --no-deps --target "$site" "$bundle"/wheels/*.whl
PYTHONPATH=$site:$PWD exec python3 benchmarks/run.py --mode gpu --data "$bundle/photos" --out "$@"
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--python-version", default="3.12", help="the other machine's")
    parser.add_argument("--wheels", nargs="+", default=WHEELS, help="the packages that it lacks")
    args = parser.parse_args()
    if args.out.exists():
        parser.error(f"{args.out} exists; remove it or give another --out")

    subsets.make(
        args.data, args.out / "photos", SIZES, lambda copy, photo: shutil.copy(photo, copy)
    )
    download = [
        sys.executable,
        "-m",
        "pip",
        "download",
        "--quiet",
        "--no-deps",
        "--only-binary=:all:",
    ]
    download += [f"--python-version={args.python_version}", f"--dest={args.out / 'wheels'}"]
    subprocess.run(
        [*download, *(f"--platform={p}_x86_64" for p in PLATFORMS), *args.wheels], check=True
    )
    (args.out / "run.sh").write_text(SCRIPT)
    mebibytes = sum(path.stat().st_size for path in args.out.rglob("*") if path.is_file()) / 2**20
    print(f"{args.out}: {mebibytes:.1f} MiB")
    if mebibytes > LIMIT_MIB:
        sys.exit(f"That is over {LIMIT_MIB} MiB. Are these PlantVillage's 256 px photos?")


if __name__ == "__main__":
    main()
