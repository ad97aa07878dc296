"""Dense nets, from each library, against their own predictions."""

import numpy as np
import onnxruntime
import pytest
import skl2onnx
import torch
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn

import shapjobs
from tests import oracle
from tests.jobs import make_project
from tests.solvers.joint.cases import BAD, NUMBERS, RISK, ROWS, assert_sampled, explained, probability, strategy

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

KERNEL = "own kernel for dense nets"
PLAIN = ROWS[NUMBERS].assign(age=ROWS["age"] / 50).astype(np.float32)
CODED = ROWS[["town", "trade"]].apply(lambda column: column.factorize()[0]).join(PLAIN).astype(np.float32)
SOME = {"rows": PLAIN[:4], "background": PLAIN[-9:]}


def coded(*steps):
    columns = (OneHotEncoder(handle_unknown="ignore"), ["town", "trade"]), (StandardScaler(), NUMBERS)
    return make_pipeline(make_column_transformer(*columns, sparse_threshold=0), *steps)


def mlp(kind, layers=(20, 7), **settings):
    return kind(hidden_layer_sizes=layers, max_iter=15, learning_rate_init=0.02, random_state=0, **settings)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (coded(mlp(MLPClassifier)), BAD),
        (coded(mlp(MLPClassifier, activation="tanh")), np.digitize(RISK, [0, 1])),
        (coded(PCA(5), mlp(MLPRegressor, (33,), activation="logistic")), np.c_[RISK, BAD]),
    ],
    ids=["relu", "three classes", "after pca"],
)
def test_scikit_learn(model, target, monkeypatch):
    model.fit(ROWS, target)
    predict = probability(model) if hasattr(model, "predict_proba") else model.predict
    assert KERNEL in strategy(monkeypatch, model, method="sampled")
    assert_sampled(model, predict, groups={"money": ["income", "debt"]})
    assert_allclose(explained(model).values, oracle.against_background(predict, ROWS[:4], ROWS[-9:]), atol=1e-5)


def test_a_rows_values_depend_on_no_batch_and_no_memory_limit(monkeypatch):
    model = coded(mlp(MLPClassifier)).fit(ROWS, BAD)
    keys = {"background": ROWS[-200:], "method": {"samples": 40}, "output": "log_odds"}
    among_others = explained(model, ROWS[:60], **keys).values[-1]
    assert_allclose(explained(model, ROWS[59:60], **keys).values[0], among_others, atol=1e-12)
    monkeypatch.setattr("shapjobs.solvers.nets.game.KEPT_TERMS", 3000)
    assert_allclose(explained(model, ROWS[:60], **keys).values[-1], among_others, atol=1e-12)


def calling(module):
    return lambda rows: module(torch.tensor(rows.to_numpy(np.float32))).detach().numpy().squeeze()


def every_activation(*last):
    torch.manual_seed(0)
    activations = [nn.ReLU(True), nn.LeakyReLU(0.2), nn.ELU(0.7), nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Tanh()]
    hidden = [step for activation in activations for step in (nn.Linear(12, 12), nn.BatchNorm1d(12), activation)]
    module = nn.Sequential(nn.Linear(4, 12), nn.Sigmoid(), nn.Dropout(), *hidden, *last)
    for _ in range(40):  # so that each normalisation has statistics of its own
        module(torch.tensor(PLAIN.to_numpy()))
    return module


@pytest.mark.slow
def test_a_module_in_training_mode_is_left_as_it_is(monkeypatch):
    module = every_activation(nn.Linear(12, 3), nn.Softmax(1))
    assert KERNEL in strategy(monkeypatch, module, method="sampled", **SOME)
    values = explained(module, output="probability", **SOME).values
    assert module.training
    assert_allclose(values, oracle.against_background(calling(module.eval()), *SOME.values()), atol=1e-5)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(4, 4)

    def forward(self, rows):
        return (rows * torch.relu(self.inner(rows))).sum(1)


@pytest.mark.slow
def test_any_other_module_goes_to_the_general_sampler(monkeypatch):
    module = Residual()
    assert "its module has the step mul, which is not read" in strategy(monkeypatch, module, **SOME)
    assert_sampled(module, calling(module), **SOME)
    with pytest.raises(shapjobs.JobRefused, match="If they are logits"):
        explained(module, output="probability", rows=100 * PLAIN[:4], background=100 * PLAIN[-9:])


class Indexed(nn.Module):
    def __init__(self, outputs, last, index):
        super().__init__()
        torch.manual_seed(0)
        self.layers, self.index = nn.Sequential(nn.Linear(4, 9), nn.ReLU(), nn.Linear(9, outputs), last), index

    def forward(self, rows):
        return self.layers(rows)[:, self.index]


@pytest.mark.parametrize(
    ("outputs", "last", "index"),
    [(1, nn.Sigmoid(), 0), (1, nn.Identity(), -1), (2, nn.Softmax(1), 1), (4, nn.Softmax(1), slice(1, 4))],
)
@pytest.mark.slow
def test_a_module_that_ends_by_picking_outputs(outputs, last, index, monkeypatch):
    module = Indexed(outputs, last, index).eval()
    assert KERNEL in strategy(monkeypatch, module, method="sampled", **SOME)
    assert_sampled(module, calling(module), **SOME)


class Embedded(nn.Module):
    """The first two columns are codes of categories."""

    def __init__(self, way):
        super().__init__()
        torch.manual_seed(0)
        self.way = way
        self.each = nn.ModuleList([nn.Embedding(12, 3), nn.Embedding(5, 3)])
        self.shared, self.lift, self.norm = nn.Embedding(17, 3), nn.Linear(1, 2), nn.BatchNorm1d(4)
        self.register_buffer("offsets", torch.tensor([0, 12]))
        self.rest = nn.Sequential(nn.LazyLinear(9), nn.Identity() if way == "linear" else nn.ReLU(), nn.Linear(9, 1))
        self(torch.tensor(CODED.to_numpy()))

    def forward(self, rows):
        codes, numbers = rows[:, :2].long(), rows[:, 2:]
        if self.way == "one table":
            parts = [self.shared(codes + self.offsets).flatten(1), torch.log1p(numbers)]
        elif self.way == "numbers too":
            parts = [nn.functional.one_hot(codes[:, 1], 5), torch.relu(self.lift(numbers.unsqueeze(2))).view(-1, 8)]
        elif self.way == "a product":
            parts = [self.each[0](codes[:, 0]) * self.each[1](codes[:, 1]), numbers]
        elif self.way == "a crossed code":
            parts = [self.shared(codes[:, 0] + codes[:, 1]), numbers]
        else:
            parts = [*(table(codes[:, place]) for place, table in enumerate(self.each)), self.norm(numbers)]
        return self.rest(torch.cat(parts, dim=1)).squeeze(1)


@pytest.mark.parametrize("way", ["a table each", "one table", "numbers too", "linear", "a product", "a crossed code"])
@pytest.mark.slow
def test_embeddings(way, monkeypatch):
    module, some = Embedded(way).eval(), {"rows": CODED[:4], "background": CODED[-9:]}
    said = strategy(monkeypatch, module, method="sampled", **some)
    assert (KERNEL in said) == (way in ("a table each", "one table", "numbers too"))
    assert_sampled(module, calling(module), **some)
    assert (explained(module, CODED[:1], CODED[-9:]).method == "additive") == (way == "linear")


def save(module, path, free=True):
    shapes = ({0: torch.export.Dim.AUTO},) if free else None
    torch.export.save(torch.export.export(module, (torch.zeros(5, 4),), dynamic_shapes=shapes), path)


@pytest.mark.slow
def test_a_job_with_an_exported_program(tmp_path, cli):
    project, module = make_project(tmp_path), every_activation(nn.Linear(12, 1), nn.Sigmoid())
    PLAIN[:30].assign(id=range(30)).to_parquet(tmp_path / "rows/part.parquet")
    PLAIN[-9:].to_parquet(tmp_path / "background.parquet")
    project.set(model={"path": "net.pt2", "format": "torch", "features": NUMBERS, "output": "probability"})
    for fault, write in {
        "training mode": lambda path: save(module, path),
        "exactly 5 row": lambda path: save(module.eval(), path, free=False),
        "not saved by torch.export.save": lambda path: torch.save(module.state_dict(), path),
    }.items():
        write(tmp_path / "net.pt2")
        with pytest.raises(shapjobs.JobRefused, match=fault):
            project.run()
    save(module, tmp_path / "net.pt2")
    project.run()
    assert_allclose(project.values()[:4], oracle.against_background(calling(module), *SOME.values()), atol=1e-5)
    assert KERNEL in " ".join(cli("plan", project.set(method={"kind": "sampled"}).job)[1].split())


def running(path, output):
    session = onnxruntime.InferenceSession(path)
    return lambda rows: session.run(None, {session.get_inputs()[0].name: rows.to_numpy(np.float32)})[output]


def test_onnx_from_scikit_learn(tmp_path, monkeypatch):
    model = make_pipeline(StandardScaler(), mlp(MLPClassifier)).fit(PLAIN.to_numpy(), BAD)
    (path := tmp_path / "net.onnx").write_bytes(skl2onnx.to_onnx(model, PLAIN.to_numpy()[:1]).SerializeToString())
    keys = {"features": NUMBERS, "output": "probability", **SOME}
    assert KERNEL in strategy(monkeypatch, path, method="sampled", **keys)
    assert_sampled(path, lambda rows: model.predict_proba(rows.to_numpy())[:, 1], **keys)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_onnx_from_pytorch(tmp_path, monkeypatch):
    module, path = every_activation(nn.Linear(12, 2)).eval(), tmp_path / "net.onnx"
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "rows"}}, "opset_version": 20, "dynamo": False}
    torch.onnx.export(module, (torch.zeros(5, 4),), path, **options)
    assert KERNEL in strategy(monkeypatch, path, method="sampled", features=NUMBERS, **SOME)
    assert_sampled(path, running(path, 0), features=NUMBERS, **SOME)
