"""What the tests of the networks share."""

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_sample_images

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def photographs(count, size=224):
    """Different views of the two photographs that scikit-learn ships: uint8 [n, size, size, 3]."""
    originals = [Image.fromarray(pixels) for pixels in load_sample_images().images]
    boxes = [(7 * index, 3 * index, 640 - 5 * index, 427 - 4 * index) for index in range(count)]
    return np.stack([originals[i % 2].resize((size, size), box=box) for i, box in enumerate(boxes)])


def normalised(pixels, mean=IMAGENET_MEAN, std=IMAGENET_STD):
    images = (torch.from_numpy(pixels) / 255 - torch.tensor(mean)) / torch.tensor(std)
    return images.permute(0, 3, 1, 2)


def cosines(first, second):
    first, second = np.asarray(first, np.float64), np.asarray(second, np.float64)
    return (first * second).sum(1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


def torchvision_model(name, **arguments):
    """torchvision's own network, with no batch norm or bias left at its neutral start."""
    import torchvision

    with torch.device("meta"):
        model = torchvision.models.get_model(name, **arguments)
    model = model.to_empty(device="cpu").eval().requires_grad_(False)
    generator = np.random.default_rng(0)
    for key, tensor in model.state_dict().items():
        if not tensor.is_floating_point():
            tensor.zero_()
            continue
        generator.random(dtype=np.float32, out=tensor.numpy())
        if tensor.ndim > 1:
            tensor.sub_(0.5).mul_((24 / tensor[0].numel()) ** 0.5)
        elif key.endswith(("bias", "running_mean")):
            tensor.sub_(0.5).mul_(0.2)
        else:
            tensor.mul_(0.5).add_(0.5)
    return model


def torchvision_features(model, pixels):
    """The classifier's input and output, by layer name."""
    seen = []
    classifier = model.fc if hasattr(model, "fc") else model.classifier[-1]
    with classifier.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        logits = model(normalised(pixels))
    return {"fc7": seen[0].numpy(), "logits": logits.numpy()}


def assert_equal_in_float16(features, expected):
    assert features.dtype == np.float16
    np.testing.assert_allclose(features, expected, rtol=1e-3, atol=1e-4 * abs(expected).max())
