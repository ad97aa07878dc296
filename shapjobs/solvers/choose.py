"""The one place where a method is chosen. The fill is never changed to suit it."""

from shapjobs.config.job import MethodSpec
from shapjobs.errors import JobRefused
from shapjobs.games.fill import Fill
from shapjobs.models.base import Model
from shapjobs.solvers.credits import Solver
from shapjobs.solvers.tree import TreeSolver


def choose_solver(model: Model, fill: Fill, method: MethodSpec) -> tuple[Solver, str]:
    """The solver, and the reason for it."""
    if obstacle := model.obstacle or (model.spec.output == "probability" and "a probability is no sum of trees"):
        raise JobRefused(f"method tree cannot serve this model: {obstacle}.")
    return TreeSolver(model, fill, method.memory_mb), "the model is a sum of trees, so exact values are cheap"
