"""The op benchmark on PyTorch. See src/ops/mod.rs for the cases, and worker/src/ops for the same on Burn."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# This follows worker/src/step.rs.
COMPARED_OUTPUTS = 256

TYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "I64": torch.int64,
    "I32": torch.int32,
    "U8": torch.uint8,
    "Bool": torch.bool,
}

# The ops whose second operand is indices, which PyTorch wants in 64 bits.
INDEXED = {"Gather", "ScatterAdd", "Select", "SelectAdd", "GatherNd", "Ctc"}


@functools.lru_cache(maxsize=8)
def hashes(count: int, place: int) -> Tensor:
    bits = torch.arange(count) + ((place + 1) << 28)
    for _ in range(2):
        bits = (((bits >> 16) ^ bits) * 0x45D9F3B) & 0xFFFFFFFF
    return bits >> 12


def operand(place: int, shape: list[int], dtype: str, values: object, transposed: bool) -> Tensor:
    bits = hashes(torch.Size(shape).numel(), place)
    match values:
        case {"Whole": [start, end]}:
            flat = start + bits % (end - start)
        case "Positive":
            flat = bits / (1 << 20) + 0.5
        case _:
            flat = bits / (1 << 19) - 1
    flat = flat.to(TYPES[dtype])
    return flat.view(*shape[:-2], shape[-1], shape[-2]).mT if transposed else flat.view(shape)


def convolution(x: Tensor, stride: int, padding: int, dilation: int, groups: int, transposed: bool) -> tuple[Any, ...]:
    axes = x.dim() - 2
    return [stride] * axes, [padding] * axes, [dilation] * axes, transposed, [0] * axes, groups


def convolution_gradient(which: int, x: Tensor, weight: Tensor, grad: Tensor, window: dict[str, Any]) -> Tensor:
    wanted = [which == index for index in range(3)]
    return torch.ops.aten.convolution_backward(grad, x, weight, None, *convolution(x, **window), wanted)[which]


def interpolation_gradient(x: Tensor, grad: Tensor, filter: str) -> Tensor:
    backward = getattr(torch.ops.aten, f"upsample_{filter.lower()}2d_backward")
    return backward(grad, grad.shape[2:], x.shape, *([] if filter == "Nearest" else [True]))


def slice_assign(x: Tensor, value: Tensor) -> Tensor:
    x = x.clone()
    x[1 : 1 + value.shape[0], 1 : 1 + value.shape[1]] = value
    return x


OPS: dict[str, Callable[..., Tensor]] = {
    "Add": torch.add,
    "Div": torch.div,
    "MulScalar": lambda x: x * 3.0,
    "Exp": torch.exp,
    "Log": torch.log,
    "Tanh": torch.tanh,
    "Sqrt": torch.sqrt,
    "Erf": torch.erf,
    "Sin": torch.sin,
    "Pow": torch.pow,
    "Relu": torch.relu,
    "Gelu": functional.gelu,
    "Sigmoid": torch.sigmoid,
    "Clamp": lambda x: x.clamp(-0.5, 0.5),
    "Greater": torch.gt,
    "And": torch.bitwise_and,
    "MaskFill": lambda x, mask: x.masked_fill(mask, 2.0),
    "MaskWhere": lambda x, mask, y: torch.where(mask, y, x),
    "Cast": lambda x, to: x.to(TYPES[to]),
    "Uniform": torch.rand_like,
    "Normal": torch.randn_like,
    "Sum": lambda x: x.sum(dtype=x.dtype),
    "Any": torch.any,
    "SumDim": lambda x, axis: x.sum(axis),
    "MaxDim": lambda x, axis: x.amax(axis),
    "Var": lambda x, axis: x.var(axis),
    "Softmax": lambda x, axis: x.softmax(axis),
    "Argmax": lambda x, axis: x.argmax(axis),
    "Cumsum": lambda x, axis: x.cumsum(axis, dtype=x.dtype),
    "Cummax": lambda x, axis: x.cummax(axis)[0],
    "Sort": lambda x, axis: x.sort(axis)[0],
    "Topk": lambda x, count: x.topk(count)[0],
    "Rfft": lambda x, axis: torch.fft.rfft(x, dim=axis).real,
    "Gather": lambda x, indices, axis: x.gather(axis, indices),
    "ScatterAdd": lambda x, indices, values, axis: x.scatter_add(axis, indices, values),
    "Select": lambda x, indices, axis: x.index_select(axis, indices),
    "SelectAdd": lambda x, indices, values, axis: x.index_add(axis, indices, values),
    "GatherNd": lambda x, indices: x[indices.unbind(1)],
    "Argwhere": torch.argwhere,
    "Cat": lambda x, y, axis: torch.cat([x, y], axis),
    "Append": lambda x, step, steps: functools.reduce(lambda cache, _: torch.cat([cache, step], 1), range(steps), x),
    "SliceAssign": slice_assign,
    "Repeat": lambda x, axis: x.repeat(2 - axis, 1 + axis),
    "Flatten": torch.flatten,
    "FromData": torch.clone,
    "IntoData": torch.clone,
    "Matmul": torch.matmul,
    "Conv": lambda x, weight, **window: torch.convolution(x, weight, None, *convolution(x, **window)),
    "ConvInputGrad": lambda x, weight, grad, **window: convolution_gradient(0, x, weight, grad, window),
    "ConvWeightGrad": lambda x, weight, grad, **window: convolution_gradient(1, x, weight, grad, window),
    "MaxPool": lambda x, kernel, stride: functional.max_pool2d(x, kernel, stride),
    "AvgPool": lambda x, kernel, stride: functional.avg_pool2d(x, kernel, stride),
    "AdaptivePool": lambda x, size: functional.adaptive_avg_pool2d(x, size),
    "Interpolate": lambda x, size, filter: functional.interpolate(
        x, size, mode=filter.lower(), align_corners=None if filter == "Nearest" else True
    ),
    "InterpolateGrad": interpolation_gradient,
    "GridSample": lambda x, grid: functional.grid_sample(x, grid, align_corners=False),
    "Unfold": lambda x, kernel: functional.unfold(x, kernel),
    "Attention": lambda q, k, v, causal: functional.scaled_dot_product_attention(q, k, v, is_causal=causal),
    "Ctc": lambda *operands: functional.ctc_loss(*operands, reduction="none"),
}


def load(case: dict[str, Any]) -> tuple[Callable[[], None], dict[str, Any]]:
    """The step of a case, and the evidence of its first result."""
    settings, repeats = dict(case["op"]), range(case["repeats"])
    kind = settings.pop("kind")
    operands = [operand(place, **description) for place, description in enumerate(case["operands"])]
    if kind in INDEXED:
        operands[1] = operands[1].long()
    op = functools.partial(OPS[kind], *operands, **settings)

    def step() -> None:
        for _ in repeats:
            op()

    first = op().flatten()
    results = [] if kind in ("Uniform", "Normal") else first[:: -(-len(first) // COMPARED_OUTPUTS)].float().tolist()
    return step, {"parameters": len(first), "results": results}
