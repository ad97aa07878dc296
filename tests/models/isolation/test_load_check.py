"""The trial load of a model's file, in another process."""

import os
import signal
from contextvars import ContextVar

import pytest

from shapjobs import JobRefused
from shapjobs.models.isolation import load_check
from tests.servers import alive, until

# It stands in for the library, whose own crashes and hangs are in tests/cli/test_damaged_files.py.
LIBRARY = """
import os, pathlib

def InferenceSession(content, providers):
    pathlib.Path(__file__).with_name("pid").write_text(str(os.getpid()))
    exec(content)
"""


@pytest.fixture
def afresh(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(load_check, "_shared_trials", ContextVar("none of the session's", default=None))
    load_check.fault_on_loading.cache_clear()
    yield
    load_check.fault_on_loading.cache_clear()


@pytest.fixture
def trial(afresh, tmp_path):
    """Has the library run a statement. Returns the fault and the process."""
    (tmp_path / "onnxruntime.py").write_text(LIBRARY)
    return lambda text: (load_check.fault_on_loading("onnx", text.encode()), int((tmp_path / "pid").read_text()))


def test_the_librarys_own_message_is_passed_on(trial):
    assert trial("print('noise')")[0] is None
    assert trial("print('noise', flush=True); raise ValueError('cut short')")[0] == "cut short"


def test_one_process_tries_many_files_until_one_ends_it(trial):
    with load_check.sharing_trials():
        (_, first), (_, second) = trial("1"), trial("2")
        assert first == second
        assert trial("os.abort()")[0] == "the library crashes on it"
        fault, last = trial("3")
        assert fault is None
        assert last != first
    assert not alive(last)


@pytest.mark.slow
def test_how_a_trial_ended_is_told_apart(trial, monkeypatch):
    monkeypatch.setattr(load_check, "CPU_SECONDS", 0)
    assert trial("while True: pass")[0] == "the library hangs on it"
    monkeypatch.setattr(load_check, "CPU_SECONDS", 20)
    assert trial("os.abort()")[0] == "the library crashes on it"
    with pytest.raises(TimeoutError, match="want of memory"):
        trial("os.kill(os.getpid(), 9)")


@pytest.mark.slow
def test_an_interrupted_trial_is_ended(trial, tmp_path):
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        trial(f"import time; time.sleep(0.2); os.kill({os.getpid()}, {signal.SIGUSR1:d}); time.sleep(60)")
    signal.signal(signal.SIGUSR1, before)
    until(lambda: not alive(int((tmp_path / "pid").read_text())), seconds=10)


def test_a_slow_start_is_not_blamed_on_the_model(project, afresh, monkeypatch):
    (project.folder / "sitecustomize.py").write_text("import time; time.sleep(2)")
    monkeypatch.setattr(load_check, "PATIENCE_SECONDS", 0.2)
    with pytest.raises(JobRefused, match="no time to finish") as refusal:
        project.run()
    assert refusal.value.is_transient
