"""Trains a plain network on Fashion-MNIST, prunes it with AMC and fine-tunes it.

Usage: python examples/amc_fashion_mnist.py /usr/share/datasets/fashion-mnist

That folder comes from Debian's dataset-fashion-mnist. The data is Zalando Research's.
"""

import argparse
import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

import pyrl


class Images(NamedTuple):
    pixels: torch.Tensor
    labels: torch.Tensor

    def part(self, which):
        return Images(self.pixels[which], self.labels[which])


def read_images(folder, prefix):
    def read(name, header):
        data = gzip.decompress((folder / f"{prefix}-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(data, np.uint8, offset=header))

    pixels = read("images-idx3", 16).view(-1, 1, 28, 28) / 255
    return Images((pixels - 0.286) / 0.353, read("labels-idx1", 8).long())


def read_splits(folder):
    """Training, validation and test images. Only the second guide the search."""
    known = read_images(folder, "train")
    held_out = min(1000, len(known.labels) // 5)
    return (
        known.part(slice(held_out, None)),
        known.part(slice(held_out)),
        read_images(folder, "t10k"),
    )


def plain_network():
    layers, channels = [], 1
    for width in (16, 16, 32, 32, 32, 64, 64, 64):
        stride = 2 if 1 < channels < width else 1
        layers += [nn.Conv2d(channels, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)]
        layers += [nn.ReLU(inplace=True)]
        channels = width
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10)
    return nn.Sequential(*layers, *head).to(memory_format=torch.channels_last)


def train(model, images, epochs, peak_rate):
    batches = [
        batch for _ in range(epochs) for batch in torch.randperm(len(images.labels)).split(128)
    ]
    optimizer = torch.optim.AdamW(model.train().parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, peak_rate, len(batches))
    for batch in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images.pixels[batch]), images.labels[batch]).backward()
        optimizer.step()
        schedule.step()
    return model.eval()


def fine_tune(model, images):
    return train(model, images, 2, 3e-3)


@torch.no_grad()
def accuracy(model, images):
    guesses = torch.cat([model(part).argmax(1) for part in images.pixels.split(50)])
    return (guesses == images.labels).float().mean().item() * 100


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path, help="the folder with the four .gz files")
    parser.add_argument("--macs", type=float, default=0.5)
    parser.add_argument("--episodes", type=int, default=400)
    parser.add_argument("--epochs", type=int, default=3)
    flags = parser.parse_args()
    torch.manual_seed(0)
    training, validation, test = read_splits(flags.data)

    model = train(plain_network(), training, flags.epochs, 5e-3)
    print(f"Original: {accuracy(model, test):.2f}%")
    result = pyrl.amc.search(
        model,
        training.pixels[:512],
        lambda each: accuracy(each, validation),
        flags.macs,
        flags.episodes,
    )
    print(f"At {result.macs_ratio:.1%} of the cost: {accuracy(result.model, test):.2f}%")
    print(f"Fine-tuned: {accuracy(fine_tune(result.model, training), test):.2f}%")
    result.save("pruned.pyrl")
    result.plot("widths.png")


if __name__ == "__main__":
    main()
