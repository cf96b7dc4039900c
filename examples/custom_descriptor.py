"""Your own global descriptor, here a ResNet, plugged in either way.

As a file:   python custom_descriptor.py model.pt2, then -p global_descriptor:=model.pt2
As a plugin: declare `mine = "custom_descriptor:Descriptor"` under [project.entry-points."vpr_ros.descriptors"],
             then -p global_descriptor:=mine
"""

import sys

import cv2
import numpy as np
import torch
from transformers import ResNetModel


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.resnet = ResNetModel.from_pretrained("microsoft/resnet-50", use_safetensors=True)
        del self.resnet.encoder.stages[3]

    def forward(self, rgb: torch.Tensor) -> torch.Tensor:
        """(1, 3, H, W) from 0 to 1, to one vector."""
        features = self.resnet((rgb - 0.45) / 0.225).last_hidden_state
        return torch.nn.functional.adaptive_avg_pool2d(features, (1, 2)).flatten(1)


class Descriptor:
    weights_hash = "resnet-50-stage-3"  # Change it whenever the vectors would change.

    def __init__(self, device: str) -> None:
        self.device, self.model = device, Model().eval().to(device)

    @torch.inference_mode()
    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        image = torch.from_numpy(cv2.resize(rgb, (160, 128), interpolation=cv2.INTER_AREA)).to(
            self.device
        )
        return self.model(image.permute(2, 0, 1)[None] / 255).cpu().numpy()


if __name__ == "__main__":
    torch.export.save(
        torch.export.export(Model().eval(), (torch.rand(1, 3, 128, 160),)), sys.argv[1]
    )
