"""The example's model with small random weights, against the same arithmetic in NumPy."""

import numpy as np

import primscript
from examples import distilgpt2
from primscript import relax
from primscript.backend.graph.optimize import optimize
from tests.support.graphs import floats

CONFIG = {
    "n_embd": 16,
    "n_head": 2,
    "n_layer": 2,
    "n_positions": 24,
    "vocab_size": 37,
    "layer_norm_epsilon": 1e-5,
}


def random_state():
    pairs = {
        "ln_1": (16,),
        "ln_2": (16,),
        "attn.c_attn": (16, 48),
        "attn.c_proj": (16, 16),
        "mlp.c_fc": (16, 64),
        "mlp.c_proj": (64, 16),
    }
    pairs = {f"h.{at}.{name}": shape for at in range(2) for name, shape in pairs.items()} | {"ln_f": (16,)}
    shapes = {f"{name}.weight": shape for name, shape in (pairs | {"wte": (37, 16), "wpe": (24, 16)}).items()}
    shapes |= {f"{name}.bias": shape[-1:] for name, shape in pairs.items()}
    return {
        f"transformer.{name}": floats(*shape, seed=at) / 2 for at, (name, shape) in enumerate(shapes.items())
    }


def reference(state, tokens):
    def get(name):
        return state[f"transformer.{name}"].astype("float64")

    def dense(x, name):
        return x @ get(f"{name}.weight") + get(f"{name}.bias")

    def norm(x, name):
        unit = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return unit * get(f"{name}.weight") + get(f"{name}.bias")

    n = len(tokens)
    x = get("wte.weight")[tokens] + get("wpe.weight")[:n]
    for layer in ("h.0", "h.1"):
        q, k, v = (
            dense(norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn").reshape(n, 3, 2, 8).transpose(1, 2, 0, 3)
        )
        seen = np.exp(q @ k.transpose(0, 2, 1) / 8**0.5) * np.tri(n)
        x = x + dense(
            (seen / seen.sum(2, keepdims=True) @ v).transpose(1, 0, 2).reshape(n, 16), f"{layer}.attn.c_proj"
        )
        h = dense(norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
        x = x + dense(
            h * (1 + np.tanh((2 / np.pi) ** 0.5 * (h + 0.044715 * h**3))) / 2, f"{layer}.mlp.c_proj"
        )
    return norm(x, "ln_f") @ get("wte.weight").T


def test_logits_and_generation():
    state, device = random_state(), primscript.cpu()
    vm = relax.VirtualMachine(primscript.compile(distilgpt2.define(CONFIG)), device)
    weights = distilgpt2.arrange(state, CONFIG, device)
    for length in (1, 7, 24):
        tokens = np.random.default_rng(length).integers(0, 37, length)
        np.testing.assert_allclose(vm["main"](tokens, weights).numpy(), reference(state, tokens), atol=1e-3)
    text = [5, 11]
    for token in distilgpt2.generate(vm["next_token"], weights, text, 4):
        assert token == reference(state, text)[-1].argmax()
        text.append(token)
    assert len(text) == 6


def test_more_layers_need_no_more_kernels():
    few, many = (optimize(distilgpt2.define(CONFIG | {"n_layer": count})) for count in (1, 3))
    assert list(few) == list(many)
