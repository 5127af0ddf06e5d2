"""Says what a picture shows, with ResNet-50 from Hugging Face.

python docs/examples/resnet.py cat.jpg
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps

import ndview as nd

MODEL = "microsoft/resnet-50"
RESIZED, CROPPED = 256, 224
MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]  # of ImageNet's colours


def read_image(path: str | Path) -> nd.View:
    """The middle of a picture as (3, 224, 224), normalised as it was in training."""
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file).convert("RGB")
    width, height = (RESIZED * side // min(image.size) for side in image.size)
    left, top = (width - CROPPED) // 2, (height - CROPPED) // 2
    image = image.resize((width, height), Image.Resampling.BICUBIC)
    pixels = nd.asarray(np.array(image))[top : top + CROPPED, left : left + CROPPED]
    colours = pixels.astype(nd.float32) / 255 - nd.asarray(MEAN, nd.float32)
    return nd.moveaxis(colours / nd.asarray(DEVIATION, nd.float32), -1, 0)


def fold_batch_norm(tensors: dict[str, nd.View], name: str) -> tuple[nd.View, nd.View]:
    """After training, a batch norm only scales and shifts, which a weight and a bias can do."""
    norm = f"{name}.normalization"
    scale = tensors[f"{norm}.weight"] * nd.rsqrt(tensors[f"{norm}.running_var"] + 1e-5)
    weight = tensors[f"{name}.convolution.weight"] * scale[:, None, None, None]
    return weight, tensors[f"{norm}.bias"] - tensors[f"{norm}.running_mean"] * scale


class ResNet:
    def __init__(self) -> None:
        self.config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_bytes())
        tensors = nd.load(hf_hub_download(MODEL, "model.safetensors"))
        suffix = ".convolution.weight"
        names = [name.removesuffix(suffix) for name in tensors if name.endswith(suffix)]
        self.layers = {name: fold_batch_norm(tensors, name) for name in names}
        self.head = tensors["classifier.1.weight"], tensors["classifier.1.bias"]
        self.logits = nd.compile(self.forward)

    def conv(self, name: str, x: nd.View, stride: int = 1) -> nd.View:
        weight, bias = self.layers[name]
        return nd.conv2d(x, weight, bias, stride=stride, padding=weight.shape[-1] // 2)

    def bottleneck(self, name: str, x: nd.View, stride: int) -> nd.View:
        y = nd.relu(self.conv(f"{name}.layer.0", x))
        y = nd.relu(self.conv(f"{name}.layer.1", y, stride))
        if f"{name}.shortcut" in self.layers:
            x = self.conv(f"{name}.shortcut", x, stride)
        return nd.relu(self.conv(f"{name}.layer.2", y) + x)

    def forward(self, x: nd.View) -> nd.View:
        """The logits of an image, or of each image of a batch."""
        x = nd.relu(self.conv("resnet.embedder.embedder", x, stride=2))
        x = nd.max_pool2d(x, 3, stride=2, padding=1)
        for stage, depth in enumerate(self.config["depths"]):
            for block in range(depth):
                stride = 2 if stage > 0 and block == 0 else 1
                x = self.bottleneck(f"resnet.encoder.stages.{stage}.layers.{block}", x, stride)
        return nd.linear(x.mean((-2, -1)), *self.head)

    def classify(self, image: nd.View, count: int = 5) -> dict[str, float]:
        """The likeliest labels, with their probabilities."""
        probabilities, classes = nd.topk(nd.softmax(self.logits(image)), count)
        labels = [self.config["id2label"][str(number)] for number in classes.tolist()]
        return dict(zip(labels, probabilities.tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("picture", help="a file in any format that Pillow reads")
    path = parser.parse_args().picture
    try:
        image, model = read_image(path), ResNet()
    except (nd.Error, OSError) as error:
        sys.exit(str(error))
    for label, probability in model.classify(image).items():
        print(f"{probability:6.1%}  {label}")


if __name__ == "__main__":
    main()
