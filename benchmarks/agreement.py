"""How close our features are to torchvision's in float32, on frames from the ffmpeg program.

python -m benchmarks.agreement VIDEOS... [--frames 3] [--precision auto] [--weights FILE]

Both sides run VGG-16 with the centre crop, on each video's frames at 0 s, 1 s, and so on. Only
the weights are shared. The reference does not tone-map, so HDR videos are expected to differ.
"""

import argparse
import io
import tempfile
from pathlib import Path
from typing import get_args

import ffmpeg
import numpy as np
import torch
import torchvision
from PIL import Image

from benchmarks.fidelity import cosines
from extract.extraction import extract_features
from extract.networks.weights import hub_file, read_tensors
from extract.settings import ExtractOptions, Layer, Precision, Sampling
from extract.store.cache import open_cache


def shown_frame(path: Path, seconds: float) -> Image.Image:
    """The frame on screen at that time, in its displayed shape."""
    stream = ffmpeg.input(f"file:{path}")["V:0"].setpts("PTS-STARTPTS")
    if seconds:  # Rounding up leaves each whole second the last frame at or before it.
        stream = stream.filter("fps", 1, round="up").trim(start=seconds)
    output = stream.filter("scale", "iw*sar", "ih").output(
        "pipe:", format="image2pipe", vcodec="ppm", pix_fmt="rgb24", vframes=1
    )
    return Image.open(io.BytesIO(output.run(quiet=True)[0]))


class Reference:
    def __init__(self, weights: Path) -> None:
        with torch.device("meta"):
            self._model = torchvision.models.vgg16().eval()
        state = {name: torch.from_numpy(values) for name, values in read_tensors(weights).items()}
        self._model.load_state_dict(state, assign=True)
        self._prepare = torchvision.models.VGG16_Weights.IMAGENET1K_V1.transforms()

    @torch.inference_mode()
    def __call__(self, pictures: list[Image.Image]) -> dict[str, np.ndarray]:
        maps = self._model.features(torch.stack(list(map(self._prepare, pictures))))
        fc7 = self._model.classifier[:-1](maps.flatten(1))
        return {"fc7": fc7.numpy(), "logits": self._model.classifier[-1](fc7).numpy()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+", type=Path)
    parser.add_argument("--frames", type=int, default=3, help="the most to compare in a video")
    parser.add_argument("--precision", choices=get_args(Precision), default="auto")
    parser.add_argument("--weights", help="by default torchvision's, from the model hub")
    parser.add_argument("--device")
    arguments = parser.parse_args()
    weights = arguments.weights or hub_file("vgg16", "timm/vgg16.tv_in1k", "model.safetensors")
    sampling = Sampling(1.0 if arguments.frames > 1 else 0.001)

    with tempfile.TemporaryDirectory() as folder:
        caches = {}
        for layer in get_args(Layer):
            options = ExtractOptions(
                "vgg16", arguments.weights, layer, "centre", arguments.precision, sampling
            )
            out = Path(folder, layer)
            summary = extract_features(arguments.videos, out, options, device=arguments.device)
            caches[layer] = open_cache(out)

        reference, cache = Reference(Path(weights)), caches["fc7"]
        rows: dict[str, np.ndarray] = {}
        for index, name in enumerate(cache.names):
            path, times = cache.video_path(index), cache.read([index]).times_seconds
            assert path
            expected = reference([shown_frame(path, time) for time in times[: arguments.frames]])
            rows[name] = np.stack(
                [
                    cosines(each.read([index]).features[: arguments.frames], expected[layer])
                    for layer, each in caches.items()
                ]
            )

    rows[f"All, in {summary.settings.precision}"] = np.hstack(list(rows.values()))
    print("| Video | Frames |", *(f"{layer}: mean, least |" for layer in caches))
    print("|---|---|---|---|")
    for name, found in rows.items():
        cells = (f"{layer.mean():.4f}, {layer.min():.4f} |" for layer in found)
        print(f"| {name} | {found.shape[1]} |", *cells)
    for name in summary.passed_over:
        print(f"Passed over, as audio with no picture: {name}")
    for failure in summary.failures:
        print(f"Failed: {failure.file.name}: {failure.reason}")


if __name__ == "__main__":
    main()
