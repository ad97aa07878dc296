"""However a PyTorch module takes its rows and returns its scores, they are the ones that are explained."""

import numpy as np
import pandas as pd
import pytest
import skorch
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn.utils import prune

import shapjobs
from shapjobs import BadRow, JobRefused
from tests import oracle

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

ROWS = pd.DataFrame(np.random.default_rng(0).integers(0, 5, (12, 3)), columns=list("abc"))


class Ending(nn.Module):
    def __init__(self, end, outputs=1):
        super().__init__()
        torch.manual_seed(0)
        self.layers, self.end = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, outputs)), end

    def forward(self, rows):
        return self.end(self.layers(rows))


def changed(change):
    module = Ending(nn.Identity())
    change(module.layers[0])
    return module


def embedding():
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(5, 2), nn.Flatten(), nn.Tanh(), nn.Linear(6, 1))


# Each module, the type that it takes, and where its scores are in its answer.
MODULES = {
    "squeezed": (lambda: Ending(torch.squeeze), torch.float32, None),
    "squeezed classes": (lambda: Ending(torch.squeeze, 2), torch.float32, None),
    "a square": (lambda: Ending(lambda h: h * h), torch.float32, None),
    "a doubling": (lambda: Ending(lambda h: h + h), torch.float32, None),
    "a score and a penalty": (lambda: Ending(lambda h: (h.abs().mean(), h)), torch.float32, 1),
    "a dict": (lambda: Ending(lambda h: {"loss": None, "logits": h, "mask": torch.ones(2)}), torch.float32, "logits"),
    "weight_norm": (lambda: changed(nn.utils.weight_norm), torch.float32, None),
    "pruned": (lambda: changed(lambda layer: prune.l1_unstructured(layer, "weight", 0.5)), torch.float32, None),
    "bfloat16": (lambda: Ending(nn.Identity()).bfloat16(), torch.bfloat16, None),
    "ids": (embedding, torch.int64, None),
}


@pytest.mark.parametrize("name", MODULES)
def test_a_module(name):
    make, dtype, place = MODULES[name]
    module = make().eval()

    def predict(rows):
        answer = module(torch.tensor(rows.to_numpy()).to(dtype))
        return (answer if place is None else answer[place]).detach().double().numpy().squeeze()

    explainer = shapjobs.Explainer(module, "interventional", background=ROWS[:4], features=list(ROWS))
    expected = oracle.against_background(predict, ROWS[-3:], ROWS[:4])
    assert_allclose(explainer.explain(ROWS[-3:]).values, expected, atol=1e-5)
    assert_allclose(explainer.explain(ROWS[-1:]).values, expected[-1:], atol=1e-5)


def test_several_tensors_for_each_row_are_refused_by_name():
    module = Ending(lambda h: {"score": h, "hidden": h + 1})
    with pytest.raises(JobRefused, match=r"several tensors for each row.*score.*hidden"):
        shapjobs.explain(module, ROWS, "interventional", background=ROWS, features=list(ROWS))


def test_an_id_is_never_rounded():
    explainer = shapjobs.Explainer(embedding(), "interventional", background=ROWS * 1.0, features=list(ROWS))
    with pytest.raises(BadRow, match="whole numbers"):
        explainer.explain({"a": 1.5, "b": 0.0, "c": 0.0})


@pytest.mark.parametrize("classifies", [False, True])
def test_a_skorch_net_gets_an_array(classifies):
    array = ROWS.to_numpy(np.float32)
    if classifies:
        net = skorch.NeuralNetClassifier(Ending(nn.Softmax(1), 2), max_epochs=1, verbose=0, train_split=None)
        net.fit(array, np.arange(12) % 2)
    else:
        net = skorch.NeuralNetRegressor(Ending(nn.Identity()), max_epochs=1, verbose=0).fit(array, array[:, :1])
    result = shapjobs.explain(net, ROWS[-3:], "interventional", background=ROWS[:4], features=list(ROWS))
    predict = lambda rows: net.predict_proba(rows.to_numpy(np.float32))[:, -1]  # noqa: E731
    assert_allclose(result.values, oracle.against_background(predict, ROWS[-3:], ROWS[:4]), atol=1e-5)
