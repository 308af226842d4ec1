"""The poolings and losses for one video and one tag, written directly in NumPy."""

import math

import numpy as np
import torch

from milhead.bags import Bags


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def softmax(values, axis=-1):
    return np.exp(values) / np.exp(values).sum(axis, keepdims=True)


def _power_mean(z, r):
    return np.mean(sigmoid(z) ** r) ** (1 / r)


PROBABILITY = {
    "learned": _power_mean,
    "fixed-r": _power_mean,
    "mean": _power_mean,
    "max": lambda z, _: sigmoid(z).max(),
    "noisy-or": lambda z, _: 1 - np.prod(1 - sigmoid(z)),
    "log-sum-exp": lambda z, r: sigmoid(np.log(np.mean(np.exp(r * z))) / r),
    "linear-softmax": lambda z, _: (sigmoid(z) ** 2).sum() / sigmoid(z).sum(),
    "auto-pool": lambda z, alpha: sigmoid(z) @ softmax(alpha * sigmoid(z)),
    "top-k": lambda z, divisor: sigmoid(np.sort(z)[::-1][: math.ceil(len(z) / divisor)].mean()),
    "attention": lambda z, attention: sigmoid(z @ softmax(attention)),
}


def positive_loss(p, z, weight):
    q = sigmoid(z)
    u = q >= 0.5
    instance = np.mean(-(u * np.log(q)) - ~u * np.log(1 - q))
    return -np.log(p) + weight * (-np.log(p) - instance) ** 2


def negative_loss(z):
    return np.mean(-np.log(1 - sigmoid(z)))


def packed(videos, dtype=torch.float64):
    """Videos' values back to back, ready for gradients, and their bags."""
    values = torch.tensor(np.concatenate(videos), dtype=dtype, requires_grad=True)
    return values, Bags(torch.tensor([len(video) for video in videos]))
