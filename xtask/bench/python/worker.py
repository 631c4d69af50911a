"""The benchmark worker for PyTorch and ONNX Runtime: `worker.py pytorch|onnx|ops THREADS`. See src/protocol.rs."""

import importlib
import itertools
import json
import multiprocessing
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import ops
from models import Network

Case = dict[str, Any]
Step = Callable[[], object]

# These three follow worker/src/step.rs and Burn's AdamW.
BATCHES = 4
WARM_UP_STEPS = 3
ADAMW: dict[str, Any] = {"lr": 1e-3, "eps": 1e-5, "weight_decay": 1e-4}

# How long each way to run a model is tried.
TRIAL_SECONDS = 0.5


def batch(case: Case) -> Tensor:
    shape, vocabulary = case["input"]["shape"], case["input"]["vocabulary"]
    return torch.randint(vocabulary, shape) if vocabulary else torch.rand(shape) * 2 - 1


def pytorch_step(case: Case, channels_last: bool = False, stock: bool = False) -> Step:
    network = Network(case["layers"], stock).train(case["training"])
    batches = [batch(case) for _ in range(BATCHES)]
    if channels_last:
        torch.nn.utils.convert_conv2d_weight_memory_format(network, torch.channels_last)
        batches = [x.contiguous(memory_format=torch.channels_last) for x in batches]
    if not case["training"]:
        inputs = itertools.cycle(batches)
        return torch.inference_mode()(lambda: network(next(inputs)))

    shape = list(case["output"])
    classes = shape.pop(1 if len(shape) == 4 else -1)
    examples = itertools.cycle([(x, torch.randint(classes, shape)) for x in batches])
    optimizer = torch.optim.AdamW(network.parameters(), fused=True, **ADAMW)

    def step() -> float:
        x, labels = next(examples)
        logits = network(x)
        if logits.dim() == 3:
            logits, labels = logits.flatten(0, 1), labels.flatten()
        loss = functional.cross_entropy(logits, labels)
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def fastest_pytorch_step(case: Case) -> Step:
    ways: list[dict[str, bool]] = [{}]
    if len(case["input"]["shape"]) == 4:
        ways.append({"channels_last": True})
    if any(layer["kind"] == "Encoder" and not layer["causal"] for layer in case["layers"]):
        ways.append({"stock": True})

    def trial(way: dict[str, bool]) -> float:
        step = pytorch_step(case, **way)
        step()
        return min(step_times(step, TRIAL_SECONDS, at_least=4))

    # The winner is built again, so that two models never add up in the peak memory.
    return pytorch_step(case, **(min(ways, key=trial) if len(ways) > 1 else ways[0]))


def export(case: Case, path: Path) -> None:
    # The tracing exporter is deprecated, but it needs no further package.
    warnings.simplefilter("ignore")
    network = Network(case["layers"]).eval()
    torch.onnx.export(network, (batch(case),), path, input_names=["x"], opset_version=20, dynamo=False)


def onnx_step(case: Case) -> Step:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        # In a process of its own, so that the export does not count as ONNX Runtime's memory.
        exporter = multiprocessing.get_context("spawn").Process(target=export, args=(case, path))
        exporter.start()
        exporter.join()
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    inputs = itertools.cycle([{"x": batch(case).numpy()} for _ in range(BATCHES)])
    return lambda: session.run(None, next(inputs))


def count_parameters(case: Case) -> int:
    with torch.device("meta"):
        return sum(parameter.numel() for parameter in Network(case["layers"]).parameters())


def step_times(step: Step, seconds: float, at_least: int = 1) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < at_least or time.perf_counter() < end:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return times


def answer(value: object) -> None:
    """Answers once this process's threads have stopped spinning, or after a second if they never do."""
    nap = 0.01
    for _ in range(round(1 / nap)):
        used = time.process_time()
        time.sleep(nap)
        if time.process_time() - used < nap / 10:
            break
    print(json.dumps(value), flush=True)


def main() -> None:
    runtime, threads = sys.argv[1:]
    torch.set_num_threads(int(threads))
    torch.manual_seed(0)
    # What would be imported later must not count as the model's memory.
    importlib.import_module("onnxruntime" if runtime == "onnx" else "torch._dynamo")
    load = onnx_step if runtime == "onnx" else fastest_pytorch_step
    step: Step
    answer(None)
    for line in sys.stdin:
        match json.loads(line):
            case {"Load": case} if runtime == "ops":
                step, evidence = ops.load(case)
                answer(evidence)
            case {"Load": case}:
                step = load(case)
                step_times(step, 0, at_least=WARM_UP_STEPS)
                answer({"parameters": count_parameters(case), "results": []})
            case {"Time": {"seconds": seconds}}:
                answer(statistics.median(step_times(step, seconds)))
            case request:
                sys.exit(f"unknown request: {request}")


if __name__ == "__main__":
    main()
