"""Sweeps on local workers and on a Dask cluster, and the records that they keep."""

import io
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
import pytest

from scnn import backend
from scnn.errors import RunError, TrainingError
from scnn.experiments import pool, progress, resources, storage
from scnn.experiments.anderson.protocol import create_cell_config
from scnn.experiments.experiment import apply_quick_mode
from scnn.experiments.sweep import Sweep
from scnn.experiments.worker import RunContext
from scnn.training import run_directory
from scnn.training.recipes import PAPER
from tests.experiments.records import create_record, save_record

QUICK_COMMAND = "table2", "--quick", "--algebra", "real", "--arch", "baseline"


def wait_until(condition):
    for _ in range(6000):
        if result := condition():
            return result
        time.sleep(0.05)
    raise TimeoutError


@pytest.mark.slow
def test_a_failed_run_does_not_stop_the_others_and_a_second_call_completes_the_table(tmp_path, run_cli):
    arguments = *QUICK_COMMAND, "--column", "mnist", "cifar10-l2", "--workers", 1, "--out", tmp_path
    config = apply_quick_mode(create_cell_config("real", "baseline", "mnist"), True)
    blocked_path = tmp_path / "quick/work" / config.get_run_name()
    blocked_path.parent.mkdir(parents=True)
    blocked_path.write_text("a file in place of the run directory")
    status, output = run_cli(*arguments)
    assert status == 1 and "FAILED: Cannot write" in output and "1 of the runs failed" in output
    assert list(storage.load_failures(tmp_path / "quick")) == [config]

    blocked_path.unlink()
    status, output = run_cli(*arguments)
    assert status == 0 and "1 to do, 1 already" in output and "NOT A RESULT" in output
    assert not storage.load_failures(tmp_path / "quick")
    report_names = {
        path.name for path in tmp_path.glob("**/*.*") if "work" not in path.parts and path.suffix != ".json"
    }
    assert report_names == {f"quick.{suffix}" for suffix in ("csv", "md", "tex", "png")}
    devices = [record["device"] for record in storage.load_finished_records(tmp_path / "quick").values()]
    assert len(devices) == 2
    assert all(device.endswith(")" if backend.list_accelerators() else "1 thread)") for device in devices)

    (tmp_path / "quick/records" / f"{blocked_path.name}.json").unlink()
    assert f"is not trained again: it is complete in {blocked_path}." in run_cli(*arguments)[1]


@pytest.mark.slow
def test_workers_exit_with_their_parent_and_the_run_resumes(tmp_path, capsys):
    config = PAPER.create_config("real", "baseline", "mnist-sample", epochs=6)
    script = f"""from pathlib import Path
from scnn.experiments.sweep import Sweep
from scnn.experiments.worker import RunContext
from scnn.training.config import Config
with Sweep(RunContext(), Path({str(tmp_path)!r}), workers=2) as sweep:
    sweep.train_missing([{config!r}])"""
    directory = tmp_path / "work" / config.get_run_name()
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as parent:
        wait_until((directory / "checkpoint.npz").exists)
        children = psutil.Process(parent.pid).children()
        parent.kill()
    assert children
    wait_until(lambda: all(not child.is_running() or child.status() == psutil.STATUS_ZOMBIE for child in children))
    history = run_directory.load_record(directory)["history"]
    with Sweep(RunContext(), tmp_path) as sweep:
        sweep.train_missing([config])
    assert f"resumes after epoch {len(history)} of 6" in capsys.readouterr().out
    assert len(history) < 6 and sweep.records[config]["history"][: len(history)] == history


def test_the_pool_reports_a_crash_then_replaces_and_reuses_the_worker():
    local_pool = pool.LocalPool([{"WORKER_INDEX": "7"}])
    try:
        crash, variable = local_pool.submit(os.abort), local_pool.submit(os.getenv, "WORKER_INDEX")
        assert variable.result() == "7"
        with pytest.raises(TrainingError, match="SIGABRT"):
            crash.result()
        assert local_pool.submit(os.getpid).result() == local_pool.submit(os.getpid).result() != os.getpid()
    finally:
        local_pool.close()


def test_worker_count_follows_the_gpus_or_the_memory(monkeypatch):
    monkeypatch.setattr(backend, "list_accelerators", lambda: ())
    monkeypatch.setattr(resources, "BYTES_PER_RUN", 2**60)
    assert len(resources.create_worker_environments()) == 1
    monkeypatch.setattr(backend, "list_accelerators", lambda: ("a", "b"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert [entry["CUDA_VISIBLE_DEVICES"] for entry in resources.create_worker_environments()] == ["3", "5"]


def test_several_workers_share_one_gpu(monkeypatch):
    monkeypatch.setattr(backend, "list_accelerators", lambda: ("a",))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    expected = {
        "CUDA_VISIBLE_DEVICES": "0",
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    assert resources.create_worker_environments(3) == [expected, expected, expected]


@pytest.mark.parametrize(
    ("membership", "limit_file"),
    [("0::/job/step", "job/memory.max"), ("3:cpu:/\n4:memory:/a/b", "memory/memory.limit_in_bytes")],
)
def test_available_memory_respects_cgroup_limits(membership, limit_file, tmp_path, monkeypatch):
    for name, text in {"cgroup": membership, limit_file: str(2**30), "job/step/memory.max": "max"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(resources, "CGROUP_MEMBERSHIP_PATH", tmp_path / "cgroup")
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    used_bytes = psutil.Process().memory_info().rss
    assert resources.get_available_memory() == pytest.approx(2**30 - used_bytes, abs=1e7)


def create_empty_cluster():
    distributed = pytest.importorskip("distributed")
    return distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0")


def start_dask_worker(stack, address, directory, python_path):
    """Start a worker whose working and temporary directory is `directory`. `stack` kills it on exit."""
    directory.mkdir()
    options = "--nthreads", "1", "--no-nanny", "--no-dashboard", "--host", "127.0.0.1"
    command = [sys.executable, "-m", "distributed.cli.dask_worker", address, *options]
    environment = os.environ | {"TMPDIR": str(directory), "PYTHONPATH": os.pathsep.join(python_path)}
    process = stack.enter_context(subprocess.Popen(command, cwd=directory, env=environment, stderr=subprocess.DEVNULL))
    stack.callback(process.kill)
    return process


def list_training_tasks(cluster):
    return [task for task in list(cluster.scheduler.tasks.values()) if task.key.startswith("run_in_worker")]


def test_a_lost_scheduler_is_reported_for_each_run(tmp_path, run_cli):
    with create_empty_cluster() as cluster, ThreadPoolExecutor() as threads:
        threads.submit(lambda: wait_until(lambda: len(list_training_tasks(cluster)) == 3) and cluster.close())
        status, output = run_cli(*QUICK_COMMAND, "--scheduler", cluster.scheduler_address, "--out", tmp_path)
    assert status == 1 and output.count("FAILED: The Dask scheduler disconnected") == 3


@pytest.mark.slow
def test_a_cluster_finishes_when_a_worker_is_killed_during_a_run(tmp_path, run_cli):
    with ExitStack() as stack:
        cluster = stack.enter_context(create_empty_cluster())
        address = cluster.scheduler_address
        processes = {name: start_dask_worker(stack, address, tmp_path / name, sys.path) for name in "ab"}
        wait_until(lambda: len(cluster.scheduler.workers) == 2)

        def terminate_busy_worker():
            worker = wait_until(
                lambda: next(filter(None, (t.processing_on for t in list_training_tasks(cluster))), None)
            )
            (process,) = (processes[name] for name in "ab" if worker.local_directory.startswith(str(tmp_path / name)))
            process.kill()
            return process.wait()

        exit_code = stack.enter_context(ThreadPoolExecutor()).submit(terminate_busy_worker)
        status, output = run_cli(
            *QUICK_COMMAND, "--column", "mnist", "--seeds", 0, 1, "--scheduler", address, "--out", tmp_path
        )
        assert exit_code.result() == -9
    assert status == 0 and "(n=2)" in output


def test_a_copied_record_counts_once_and_a_conflicting_or_unfinished_one_is_named(tmp_path):
    config = create_cell_config("real", "wide", "mnist")
    for name in ("run", "run (1)"):
        save_record(tmp_path, name, create_record(config, 1.0))
    assert list(storage.load_finished_records(tmp_path)) == [config]
    save_record(tmp_path, "run (1)", create_record(config, 5.0))
    with pytest.raises(RunError, match=r"run \(1\).json and .*run.json give different results"):
        storage.load_finished_records(tmp_path)
    save_record(tmp_path, "run (1)", create_record(config, None))
    with pytest.raises(RunError, match=r"run \(1\).json has no test error"):
        storage.load_finished_records(tmp_path)


def test_a_record_of_altered_data_is_named(tmp_path):
    record = create_record(create_cell_config("real", "wide", "mnist"), 1.0)
    record["data"]["digest"] = {"train": "0", "test": "0"}
    save_record(tmp_path, "run", record)
    with pytest.raises(RunError, match=r"run.json was not trained on the original mnist"):
        storage.load_finished_records(tmp_path)


def test_a_record_with_another_architecture_is_not_reported(tmp_path, run_cli):
    config = apply_quick_mode(create_cell_config("real", "baseline", "mnist"), True)
    (tmp_path / "quick").mkdir()
    save_record(tmp_path / "quick", "a", create_record(config, 11.0, architecture="0" * 16))
    assert "no records" in run_cli(*QUICK_COMMAND, "--report-only", "--out", tmp_path)[1]
    fingerprint = Sweep(RunContext(), None).get_fingerprint(config)
    save_record(tmp_path / "quick", "b", create_record(config, 22.0, architecture=fingerprint))
    assert "22.00 (n=1)" in run_cli(*QUICK_COMMAND, "--report-only", "--out", tmp_path)[1]


def test_a_log_gets_a_line_after_the_log_interval(monkeypatch, capsys):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    display = progress.ProgressDisplay(100)
    for seconds, cost in ((0, 0), (200, 20), (400, 40), (500, 50)):
        clock.seconds = seconds
        display.update_cost(cost)
    assert capsys.readouterr().out == "40% done (about 10:00 left)\n"


@pytest.mark.parametrize("environment", ["terminal", "notebook"])
def test_a_terminal_and_a_notebook_get_a_bar(environment, monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.StringIO())
    if environment == "terminal":
        stream.isatty = lambda: True
    else:
        monkeypatch.setitem(sys.modules, "ipykernel", SimpleNamespace())
    display = progress.ProgressDisplay(4)
    display.update_cost(1)
    display.close()
    assert "\r 25%|" in stream.getvalue()
