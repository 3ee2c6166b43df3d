"""DistilGPT2 as a graph function. One build serves every length of text.

    python examples/distilgpt2.py "Once upon a time" --tokens 20 --target llvm

It downloads distilbert/distilgpt2 (350 MB) from Hugging Face, and needs the packages
huggingface_hub, safetensors and tokenizers<1.
"""

import argparse
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import primscript
from primscript import relax, runtime
from primscript.script import ir as I
from primscript.script import relax as R
from primscript.script import tir as T

Config: TypeAlias = Mapping[str, Any]
State: TypeAlias = Mapping[str, NDArray[np.float32]]


class N(T.Dim):
    """The number of tokens."""


def define(config: Config) -> primscript.IRModule:
    """The model, for the sizes in a GPT-2 `config.json`."""
    width, heads, epsilon = config["n_embd"], config["n_head"], config["layer_norm_epsilon"]

    def floats(*shape: int) -> object:
        return R.Tensor(shape, "float32")

    def affine(inputs: int, outputs: int) -> object:
        return R.Tuple(floats(inputs, outputs), floats(outputs))

    norm, square = R.Tuple(floats(width), floats(width)), affine(width, width)
    layer = R.Tuple(norm, *[square] * 4, norm, affine(width, 4 * width), affine(4 * width, width))
    tables = floats(config["vocab_size"], width), floats(config["n_positions"], width)
    all_weights = R.Tuple(*tables, R.Tuple([layer] * config["n_layer"]), norm)

    # Plain Python helpers add their operators to the graph function that calls them.
    def dense(x: Any, weights: Any) -> Any:
        return x @ weights[0] + weights[1]

    def normalize(x: Any, weights: Any) -> Any:
        return R.nn.layer_norm(x, weights[0], weights[1], -1, epsilon)

    def by_head(x: Any) -> Any:
        return R.reshape(x, (1, N, heads, width // heads))

    @I.ir_module
    class GPT2(I.Module):
        @R.function(private=True)
        def hidden(tokens: R.Tensor[T.int64, N], weights: Annotated[Any, all_weights]) -> Any:
            words, places, layers, last_norm = weights
            x: Any = R.take(words, tokens, axis=0) + R.take(places, R.arange(N), axis=0)
            for norm_1, query, key, value, merge, norm_2, widen, narrow in layers:
                h = normalize(x, norm_1)
                q, k, v = [by_head(dense(h, part)) for part in (query, key, value)]
                seen = R.nn.attention(q, k, v, causal_mask="TopLeft")
                x = x + dense(R.reshape(seen, (N, width)), merge)
                h = R.nn.gelu_tanh(dense(normalize(x, norm_2), widen))
                x = x + dense(h, narrow)
            return normalize(x, last_norm)

        @R.function
        def main(tokens: R.Tensor[T.int64, N], weights: Annotated[Any, all_weights]) -> Any:
            """The logits of the token that follows each one."""
            return R.linear(GPT2.hidden(tokens, weights), weights[0])

        @R.function
        def next_token(tokens: R.Tensor[T.int64, N], weights: Annotated[Any, all_weights]) -> Any:
            """The likeliest token to follow the last."""
            last = R.take(GPT2.hidden(tokens, weights), R.prim_value(N - 1), axis=0)
            return R.argmax(R.linear(last, weights[0]))

    return GPT2


def arrange(state: State, config: Config, device: runtime.Device) -> tuple[object, ...]:
    """A checkpoint's tensors, nested as the model takes them. The CPU shares their memory."""

    def place(array: NDArray[np.float32]) -> object:
        return np.ascontiguousarray(array) if device == primscript.cpu() else runtime.tensor(array, device)

    def pair(name: str, columns: slice = slice(None)) -> tuple[object, ...]:
        return tuple(place(state[f"transformer.{name}.{part}"][..., columns]) for part in ("weight", "bias"))

    def layer(name: str) -> tuple[object, ...]:
        width = config["n_embd"]
        thirds = [pair(f"{name}.attn.c_attn", slice(at * width, (at + 1) * width)) for at in range(3)]
        rest = [pair(f"{name}.{part}") for part in ("attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")]
        return pair(f"{name}.ln_1"), *thirds, *rest

    tables = [place(state[f"transformer.{name}.weight"]) for name in ("wte", "wpe")]
    return *tables, tuple(layer(f"h.{at}") for at in range(config["n_layer"])), pair("ln_f")


def generate(step: Callable[..., Any], weights: object, prompt: Sequence[int], count: int) -> Iterator[int]:
    """Greedy decoding. Each step runs the model on the whole text so far."""
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(step(np.array(tokens, np.int64), weights).numpy()))
        yield tokens[-1]


def download(name: str) -> str:
    return str(import_module("huggingface_hub").hf_hub_download("distilbert/distilgpt2", name))


def load(device: runtime.Device) -> tuple[Config, tuple[object, ...]]:
    config = json.loads(Path(download("config.json")).read_text(encoding="utf-8"))
    path, safe_open = download("model.safetensors"), import_module("safetensors").safe_open
    # Opened anew for each tensor, so that the whole file is never mapped beside its copy.
    state = {name: safe_open(path, "np").get_tensor(name) for name in safe_open(path, "np").offset_keys()}
    return config, arrange(state, config, device)


def main() -> None:
    parser = argparse.ArgumentParser(description="Continue a text with DistilGPT2.")
    parser.add_argument("prompt", nargs="?", default="Once upon a time")
    parser.add_argument("--tokens", type=int, default=20, help="how many tokens to add")
    parser.add_argument("--target", default="llvm")
    options = parser.parse_args()

    device = primscript.device(options.target)
    config, weights = load(device)
    tokenizer = import_module("tokenizers").Tokenizer.from_file(download("tokenizer.json"))
    prompt = tokenizer.encode(options.prompt).ids or [config["bos_token_id"]]
    if len(prompt) + options.tokens > config["n_positions"]:
        parser.error(f"the model sees at most {config['n_positions']} tokens")
    machine = relax.VirtualMachine(primscript.compile(define(config), options.target), device)
    added = generate(machine["next_token"], weights, prompt, options.tokens)
    print(tokenizer.decode([*prompt, *added]))


if __name__ == "__main__":
    main()
