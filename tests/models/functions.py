"""Give a project a Python function as its model."""

FEATURES = ["income", "debt", "visits", "city", "noise"]
TANGLED = "np.tanh(rows.income * rows.visits * rows.debt.fillna(1) * rows.noise) + (rows.city == 'Oslo') * rows.income"


def with_function(project, answer, before="", **keys):
    source = f"import numpy as np, pathlib\n{before}\ndef predict(rows):\n    return {answer}\n"
    (project.folder / "model.py").write_text(source)
    return project.set(model={"path": "model.py", "format": "python", "features": FEATURES} | keys)
