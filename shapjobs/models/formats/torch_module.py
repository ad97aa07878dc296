"""Defines the one way in which a PyTorch module is called: a matrix goes in, and one tensor of scores comes out."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from shapjobs.errors import JobRefused, ModelRaised, listed

KeyPath = tuple[Any, ...]  # the keys that lead to a tensor within tuples and dicts


class Scoring(torch.nn.Module):
    """Wraps a user's module, and picks the tensor of scores out of whatever it returns."""

    def __init__(self, module: Any, dtype: Any, path: KeyPath) -> None:
        super().__init__()
        self.module = module
        self.input_type = dtype
        self.path = path

    @classmethod
    def of(cls, module: Any, features: int, dtypes: list[Any]) -> "Scoring":
        """Wrap a module with the first of `dtypes` that it accepts, as tried on rows of zeros."""
        for dtype in dtypes:
            outputs = None
            with suppress(Exception), torch.inference_mode():  # real rows will show what is wrong
                outputs = {count: module(torch.zeros(count, features, dtype=dtype)) for count in (2, 3)}
            if outputs:
                return cls(module, dtype, _path_of_scores(outputs))
        return cls(module, dtypes[0], ())

    def forward(self, rows: Any) -> Any:
        output = self.module(rows)
        for key in self.path:
            output = output[key]
        return output

    def scores(self, matrix: np.ndarray) -> np.ndarray:
        if not self.input_type.is_floating_point and not (np.isfinite(matrix) & (matrix == np.floor(matrix))).all():
            raise ModelRaised("the module takes whole numbers, and a row has a fraction or a missing value")
        # One row goes in twice, or a module that ends in `squeeze` would lose the axis of rows.
        rows = torch.from_numpy(matrix.repeat(2, axis=0) if len(matrix) == 1 else matrix).to(self.input_type)
        with torch.inference_mode():
            output = self(rows)
        if not isinstance(output, torch.Tensor):
            raise JobRefused(f"the module returns a {type(output).__name__}. Wrap it in one that returns its scores.")
        scores = (output if output.dtype == torch.float64 else output.float()).numpy()
        return scores[:1] if len(matrix) == 1 and scores.shape[:1] == (2,) else scores


def own_copy(module: Any) -> Any:
    """Return a copy in evaluation mode.

    In training mode, dropout would be random and batch norm would update its statistics from our mixtures.
    """
    # `weight_norm` and pruning leave tensors that are computed from others, which cannot be copied as they are.
    # So deepcopy gets detached copies of them as its memo.
    attributes = (value for part in module.modules() for value in vars(part).values())
    computed = {
        id(tensor): tensor.detach().clone() for tensor in attributes if torch.is_tensor(tensor) and not tensor.is_leaf
    }
    return copy.deepcopy(module, computed).cpu().eval()


def _path_of_scores(outputs: Mapping[int, Any]) -> KeyPath:
    """Find the path to the scores, which are the only tensor with a row for each input row.

    `outputs` holds what the module returned, by batch size.
    """
    fitting = [
        [path for path, tensor in _tensors(output) if tensor.shape[:1] == (count,)] for count, output in outputs.items()
    ]
    paths = [path for path in fitting[0] if all(path in others for others in fitting)]
    if len(paths) > 1:
        names = listed("".join(f"[{step!r}]" for step in path) for path in paths)
        raise JobRefused(f"the module returns several tensors for each row: {names}. Wrap it in one that picks one.")
    return paths[0] if paths else ()


def _tensors(output: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    if torch.is_tensor(output):
        yield path, output
    elif isinstance(output, Mapping | tuple | list):
        for key, part in output.items() if isinstance(output, Mapping) else enumerate(output):
            yield from _tensors(part, (*path, key))
