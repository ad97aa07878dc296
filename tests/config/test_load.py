import pytest

from shapjobs import JobRefused
from shapjobs.config.load import load_job

MINIMAL = """\
input: {path: rows}
model: {path: model.json}
fill: {kind: path_dependent}
output: {path: out}
"""


def load(tmp_path, text):
    (tmp_path / "job.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_job(tmp_path / "job.yaml")


def test_relative_paths_start_at_the_job_file(tmp_path):
    assert load(tmp_path, MINIMAL).input.path == str(tmp_path / "rows")


def test_the_name_defaults_to_the_files(tmp_path):
    assert load(tmp_path, MINIMAL).name == load(tmp_path, MINIMAL + "name:").name == "job"


def test_environment_variables_are_values_and_never_yaml(tmp_path, monkeypatch):
    monkeypatch.setenv("PLACE", "/data: #1, {x}")
    assert load(tmp_path, MINIMAL.replace("rows", "${PLACE}/rows") + "# ${UNSET}").input.path == "/data: #1, {x}/rows"
    with pytest.raises(JobRefused, match="UNSET is not set"):
        load(tmp_path, MINIMAL.replace("rows", "${UNSET}"))


def test_yaml_does_not_guess_types(tmp_path):
    keys = (
        "rows, keys: [no, 007], bad_rows: {max_fraction: 1e-3}, filters: [[day, '=', 2013-01-01], [c, in, [NO, 1:30]]]"
    )
    spec = load(tmp_path, MINIMAL.replace("rows", keys)).input
    assert (spec.keys, spec.bad_rows.max_fraction) == (["no", "007"], 0.001)
    assert spec.filters == [[("day", "=", "2013-01-01"), ("c", "in", ["NO", "1:30"])]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL + "output: {path: other}", "line 5 repeats the key 'output'"),
        (MINIMAL + "clustre: {}", "clustre: unknown key. Did you mean 'cluster'"),
        (MINIMAL + "cluster: {workers: many}", "cluster.workers: should be a valid integer"),
        (MINIMAL + "cluster:\n\tworkers: 2", "line 6.*Indent with spaces"),
        (MINIMAL.replace("path_dependent", "interventional"), "fill: needs a `background`"),
        (MINIMAL.replace("path_dependent", "path_dependent, background: x"), "would ignore its `background`"),
        (MINIMAL.replace("path_dependent", "marginal"), "(?s)fill.kind: is not understood.*interventional"),
        (MINIMAL.encode("utf-16"), "Save the job file as UTF-8"),
        ("", "not a job"),
        ("input:\xa0\n  path: rows", "no-break spaces"),
    ],
)
def test_an_error_names_the_key(tmp_path, text, message):
    with pytest.raises(JobRefused, match=message):
        load(tmp_path, text)


def test_a_date_in_another_form_gets_an_example(daily):
    with pytest.raises(JobRefused, match=r"baseline\.from: is not a date.*2013-01-28"):
        daily.set(monitor={"baseline": {"from": "28/01/2013", "to": "2013-02-01"}}).run()
