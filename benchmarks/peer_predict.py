"""A batched timm loop over a folder of photos: ResNet-18 on the centre 224 px, to a CSV file.

python benchmarks/peer_predict.py PHOTOS OUT.csv BATCH WORKERS {eager,compiled} {float32,bfloat16}
"""

import csv
import sys
from pathlib import Path

import timm
import torch
import torch._inductor.config
import torch.fx.experimental.optimization
from torchvision import io
from torchvision.transforms import v2

VIEW = v2.Compose([v2.Resize(256), v2.CenterCrop(224)])
NORMALISE = v2.Normalize([123.7, 116.3, 103.5], [58.4, 57.1, 57.4])


class Photos(torch.utils.data.Dataset):
    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, i: int) -> torch.Tensor:
        return VIEW(io.decode_image(str(self.paths[i]), mode="RGB"))


def main(folder: str, out: str, batch: str, workers: str, mode: str, precision: str) -> None:
    paths = sorted(path for path in Path(folder).rglob("*") if path.suffix.lower() == ".jpg")
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=3).eval()
    model = model.to(memory_format=torch.channels_last)
    model = torch.fx.experimental.optimization.fuse(model)  # Folds BatchNorm into convolutions.
    if mode == "compiled":
        torch._inductor.config.freezing = True  # As an option of `compile`, it would come too late.
        model = torch.compile(model)
    elif mode != "eager":
        raise SystemExit(f"The mode must be eager or compiled, not {mode}.")
    loader = torch.utils.data.DataLoader(Photos(paths), int(batch), num_workers=int(workers))
    names = iter(paths)
    with (
        open(out, "w", newline="") as file,
        torch.inference_mode(),
        torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"),
    ):
        for images in loader:
            inputs = NORMALISE(images.contiguous(memory_format=torch.channels_last).float())
            confidence, label = model(inputs).float().softmax(1).max(1)
            rows = zip(label.tolist(), confidence.tolist(), strict=True)
            csv.writer(file).writerows((next(names), *row) for row in rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
