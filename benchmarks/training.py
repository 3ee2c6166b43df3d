"""Forward plus backward of the training example's operators: `python -m benchmarks.training`."""

import argparse

import torch
from torch.nn import functional

from examples import train
