"""The benchmark's lists of layers (see src/model.rs) as PyTorch modules, written for speed."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Layer = dict[str, Any]


def attend(
    x: Tensor, heads: int, causal: bool, dropout: float = 0.0, rotate: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    """Self-attention on queries, keys and values that lie side by side on the last axis."""
    batch, length, _ = x.shape
    query, key, value = x.view(batch, length, 3, heads, -1).permute(2, 0, 3, 1, 4).unbind()
    if rotate:
        query, key = rotate(query), rotate(key)
    mixed = functional.scaled_dot_product_attention(query, key, value, dropout_p=dropout, is_causal=causal)
    return mixed.transpose(1, 2).reshape(batch, length, -1)


class EncoderLayer(nn.Module):
    """`nn.TransformerEncoderLayer` without the copies that it makes in training."""

    def __init__(self, width: int, hidden: int, heads: int, dropout: float, causal: bool) -> None:
        super().__init__()
        self.heads, self.dropout, self.causal = heads, dropout, causal
        self.inputs = nn.Linear(width, 3 * width)
        self.output = nn.Sequential(nn.Linear(width, width), nn.Dropout(dropout))
        self.feed_forward = nn.Sequential(
            nn.Linear(width, hidden), nn.GELU(), nn.Dropout(dropout), nn.Linear(hidden, width), nn.Dropout(dropout)
        )
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])

    def forward(self, x: Tensor) -> Tensor:
        x = self.norms[0](x + self.output(attend(self.inputs(x), self.heads, self.causal, self.dropout)))
        x = self.norms[1](x + self.feed_forward(x))
        return x


def encoder(width: int, hidden: int, heads: int, depth: int, dropout: float, causal: bool, *, stock: bool) -> nn.Module:
    def layer() -> nn.Module:
        if stock and not causal:
            return nn.TransformerEncoderLayer(width, heads, hidden, dropout, "gelu", batch_first=True)
        return EncoderLayer(width, hidden, heads, dropout, causal)

    return nn.Sequential(*(layer() for _ in range(depth)))


class RotaryAttention(nn.Module):
    def __init__(self, length: int, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.inputs = nn.Linear(width, 3 * width, bias=False)
        self.output = nn.Linear(width, width, bias=False)
        head = width // heads
        angles = torch.outer(torch.arange(length), 10000.0 ** (-torch.arange(0, head, 2) / head))
        self.turns = torch.polar(torch.ones_like(angles), angles)

    def rotate(self, x: Tensor) -> Tensor:
        return torch.view_as_real(torch.view_as_complex(x.view(*x.shape[:-1], -1, 2)) * self.turns).flatten(-2)

    def forward(self, x: Tensor) -> Tensor:
        x = self.output(attend(self.inputs(x), self.heads, causal=True, rotate=self.rotate))
        return x


class SwiGlu(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate = nn.Linear(width, hidden, bias=False)
        self.up = nn.Linear(width, hidden, bias=False)
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(functional.silu(self.gate(x)) * self.up(x))
        return x


class Positions(nn.Module):
    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(length, width))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.table


class Lstm(nn.Module):
    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, hidden, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        hidden: Tensor = self.lstm(x)[1][0]
        return hidden[0]


class GlobalMean(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        # Pooling, unlike `mean`, keeps a channels-last gradient channels-last.
        pool = functional.adaptive_avg_pool1d if x.dim() == 3 else functional.adaptive_avg_pool2d
        return pool(x, 1).flatten(1)


def convolution(module: type[nn.Conv1d | nn.Conv2d]) -> Callable[..., nn.Module]:
    return lambda inputs, outputs, kernel, **options: module(inputs, outputs, kernel, bias=False, **options)


STACK_LAYERS = ("Fork", "Swap", "Add", "Concat")


def build(layer: Layer, stock: bool) -> nn.Module:
    builders: dict[str, Callable[..., nn.Module]] = {
        "Linear": lambda inputs, outputs: nn.Linear(inputs, outputs),
        "Conv1d": convolution(nn.Conv1d),
        "Conv2d": convolution(nn.Conv2d),
        "Upsample": lambda inputs, outputs: nn.ConvTranspose2d(inputs, outputs, 2, 2),
        "BatchNorm": lambda channels, rank: (nn.BatchNorm1d if rank == 3 else nn.BatchNorm2d)(channels),
        "RmsNorm": lambda width: nn.RMSNorm(width, 1e-5),
        "Relu": lambda: nn.ReLU(inplace=True),
        "MaxPool": lambda kernel, stride: nn.MaxPool2d(kernel, stride, (kernel - 1) // 2),
        "GlobalMean": GlobalMean,
        "Embedding": lambda vocabulary, width: nn.Embedding(vocabulary, width),
        "Positions": Positions,
        "Encoder": lambda **sizes: encoder(**sizes, stock=stock),
        "Lstm": Lstm,
        "RotaryAttention": RotaryAttention,
        "SwiGlu": SwiGlu,
        **dict.fromkeys(STACK_LAYERS, nn.Identity),
    }
    sizes = dict(layer)
    return builders[sizes.pop("kind")](**sizes)


class Network(nn.Module):
    """With `stock`, an encoder without a mask is PyTorch's own, which has a fused path for inference."""

    def __init__(self, layers: list[Layer], stock: bool = False) -> None:
        super().__init__()
        self.kinds = [layer["kind"] for layer in layers]
        self.parts = nn.ModuleList(build(layer, stock) for layer in layers)

    def forward(self, top: Tensor) -> Tensor:
        below: list[Tensor] = []
        for kind, part in zip(self.kinds, self.parts, strict=True):
            if kind not in STACK_LAYERS:
                top = part(top)
            elif kind == "Fork":
                below.append(top)
            elif kind == "Swap":
                top, below[-1] = below[-1], top
            elif kind == "Add":
                top = top + below.pop()
            else:
                top = torch.cat([below.pop(), top], 1)
        return top
