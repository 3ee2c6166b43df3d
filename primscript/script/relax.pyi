"""The `R` namespace: graph functions and their operators."""

# ruff: noqa: F403
from primscript.script.hints import image as image
from primscript.script.hints import memory as memory
from primscript.script.hints import nn as nn
from primscript.script.hints.operators import *
from primscript.script.hints.tensors import *
