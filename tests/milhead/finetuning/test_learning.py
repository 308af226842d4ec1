from dataclasses import replace

import numpy as np
import pytest
import torch

from extract.networks.backbones import Checkpoint
from extract.settings import ExtractOptions, Geometry
from milhead.finetuning.backbones import LayeredBackbone
from milhead.finetuning.feeding import Bag
from milhead.finetuning.learning import Learner
from milhead.finetuning.processes import Processes
from milhead.heads import Head
from milhead.normalising import Normaliser
from milhead.options import FinetuneOptions, Variant

CPU = torch.device("cpu")
TARGETS = np.eye(2, dtype=bool)


class SmallPictures(Checkpoint):
    @property
    def preprocessing(self):
        return replace(super().preprocessing, geometry=Geometry(32))


@pytest.fixture(scope="module")
def resnet():
    return SmallPictures(ExtractOptions("resnet18", "random"))


def make_learner(checkpoint, dim=512, device=CPU, **options):
    head = Head.start(Variant(), torch.full([2], 0.5), dim, 0)
    head.tensors["weight"].normal_(0, 0.05, generator=torch.Generator().manual_seed(0))
    normaliser = Normaliser(torch.zeros(dim), torch.tensor(dim**0.5))
    options = FinetuneOptions(**{"precision": "fp32"} | options)
    return Learner(checkpoint, head, normaliser, TARGETS, options, Processes(device))


def make_bags(learner, *frame_counts):
    random, size = np.random.default_rng(0), learner.size_pixels
    return [
        Bag(video, random.integers(0, 256, (count, size, size, 3), np.uint8), video)
        for video, count in enumerate(frame_counts)
    ]


def test_gradients_reach_the_first_convolution_of_vgg19_and_r():
    checkpoint = Checkpoint(ExtractOptions("vgg19", "random"))
    learner = make_learner(checkpoint, 4096, recipe="paper", precision="auto")
    learner.loss(make_bags(learner, 2), TARGETS, 2).backward()
    first = learner.loss.backbone.tensors["features.0.weight"].grad
    assert first.isfinite().all() and first.abs().max() > 0
    of_r = learner.loss.head.tensors["log_parameter"].grad
    assert of_r[0] < 0 and of_r[1] == 0  # The video has the first tag and not the second.


@pytest.mark.parametrize("unfrozen", [1, 5])
def test_features_and_gradients_equal_torchvisions_and_stop_at_frozen_blocks(resnet, unfrozen):
    import torchvision

    reference = torchvision.models.resnet18().eval()
    reference.load_state_dict({k: torch.from_numpy(v) for k, v in resnet.tensors.items()})
    reference.fc = torch.nn.Identity()
    architecture = resnet.backbone.architecture
    backbone = LayeredBackbone(resnet, architecture, lambda _: unfrozen, 32, CPU, torch.float32)
    pixels = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8))
    mean, std = map(torch.tensor, (resnet.preprocessing.mean, resnet.preprocessing.std))
    expected = reference(((pixels / 255 - mean) / std).permute(0, 3, 1, 2))
    features = backbone.run_learning(backbone.run_frozen(pixels))
    torch.testing.assert_close(features, expected, atol=1e-4, rtol=1e-4)
    (features.sum() + expected.sum()).backward()
    for name, parameter in reference.named_parameters():
        gradient = backbone.tensors[name].grad
        if unfrozen == 5 or name.startswith("layer4"):
            assert (gradient - parameter.grad).norm() < 1e-2 * parameter.grad.norm()
        else:
            assert gradient is None


def test_accumulation_and_recomputation_give_the_step_of_one_pass(resnet):
    changes = []
    for pass_frames in 100, 3, 2:
        learner = make_learner(resnet, recipe="paper", unfreeze=1, rate_factor=1e4)
        learner.pass_frames, name = pass_frames, "layer4.0.conv1.weight"
        learner.step(make_bags(learner, 3, 3), 2, 0.5)
        changes.append(learner.result()[name] - torch.from_numpy(resnet.tensors[name]))
    assert all((each - changes[0]).norm() < 1e-3 * changes[0].norm() for each in changes[1:])


def test_the_papers_steps_are_sgd_with_momentum_and_no_decay_of_r(resnet):
    learner = make_learner(resnet, recipe="paper", unfreeze=1, rate_factor=1000)
    bags, head = make_bags(learner, 2, 2), learner.loss.head.tensors
    head["log_parameter"].data.fill_(2)
    decays = {"weight": 5e-4, "log_parameter": 0}
    velocities = dict.fromkeys(decays, 0)
    for _ in range(2):
        loss, expected = learner.loss(bags, TARGETS, 100), {}
        for name, decay in decays.items():
            (gradient,) = torch.autograd.grad(loss, head[name], retain_graph=True)
            velocities[name] = 0.9 * velocities[name] + gradient + decay * head[name].detach()
            expected[name] = head[name].detach() - 1000 * 1e-6 * velocities[name]
        learner.step(bags, 2, 0.01)
        for name in decays:
            torch.testing.assert_close(head[name].detach(), expected[name], atol=1e-8, rtol=2e-7)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_mixed_precision_steps_lower_the_loss_and_leave_norm_statistics(resnet, device):
    learner = make_learner(resnet, device=torch.device(device), precision="auto", unfreeze=2)
    losses = [learner.step(make_bags(learner, 2, 2), 2, 0.5) for _ in range(4)]
    assert losses[-1] < losses[0]
    tensors, _ = learner.assemble(learner.result())
    changed = {name for name in tensors if not np.array_equal(tensors[name], resnet.tensors[name])}
    assert {name.partition(".")[0] for name in changed} == {"layer3", "layer4"}
    assert not any("running" in name for name in changed)
