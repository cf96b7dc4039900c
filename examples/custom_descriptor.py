"""Your own global descriptor, here a ResNet, plugged in either way.

As a file:   python custom_descriptor.py model.pt2, then -p global_descriptor:=model.pt2
As a plugin: declare `mine = "custom_descriptor:Descriptor"` under
             [project.entry-points."vpr_ros.descriptors"], then -p global_descriptor:=mine
"""

import sys

import cv2
import numpy as np
import torch
from transformers import ResNetModel

WIDTH = 160
HEIGHT = 128
# The ResNet was trained on ImageNet, whose three colours all have about this mean and deviation.
MEAN = 0.45
DEVIATION = 0.225


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.resnet = ResNetModel.from_pretrained("microsoft/resnet-50", use_safetensors=True)
        del self.resnet.encoder.stages[3]

    def forward(self, rgb: torch.Tensor) -> torch.Tensor:
        """Turns an image of shape (1, 3, H, W), with values from 0 to 1, into one vector."""
        features = self.resnet((rgb - MEAN) / DEVIATION).last_hidden_state
        left_and_right = torch.nn.functional.adaptive_avg_pool2d(features, (1, 2))
        return left_and_right.flatten(1)


class Descriptor:
    weights_hash = "resnet-50-stage-3"  # Change it whenever the vectors would change.

    def __init__(self, device: str) -> None:
        self.device = device
        self.model = Model().eval().to(device)

    @torch.inference_mode()
    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        """Turns a uint8 image of shape (H, W, 3) into one vector."""
        small = cv2.resize(rgb, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
        image = torch.from_numpy(small).to(self.device)
        batch = image.permute(2, 0, 1)[None] / 255
        return self.model(batch).cpu().numpy()


if __name__ == "__main__":
    model = Model().eval()
    example = torch.rand(1, 3, HEIGHT, WIDTH)
    program = torch.export.export(model, (example,))
    torch.export.save(program, sys.argv[1])
