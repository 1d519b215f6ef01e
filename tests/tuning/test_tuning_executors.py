"""Sweeps on real executors, whose workers are killed by the code being tuned."""

import json
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import perfnb

KERNEL = """
import functools, json, os, sys, time, perfnb
HOME, FLAG = os.getpid(), sys.argv[1]

@functools.cache
def wait_once():
    time.sleep(0.6)

def kernel(n):
    away = os.getpid() != HOME
    if away and n == 5 and not (ONCE and os.path.exists(FLAG)):
        open(FLAG, "w").close()
        os.kill(os.getpid(), 9)
    if ONCE and not away:  # a traced run, in which Dask's hearts beat
        wait_once()
    time.sleep((0.0002 if n == 3 else 0.002) * (10 if away else 1))  # the workers are slower machines
    return n == 4

def sweep(executor):
    report = perfnb.tune(kernel, {"n": range(8)}, executor=executor, samples=3, cache=False)
    print(json.dumps([report.best, json.loads(report.trials.to_json(orient="records"))]))
"""


def sweep(tmp_path, source):
    """In a child, so that this process is left with no cluster's threads."""
    script = tmp_path / "sweep.py"
    script.write_text(KERNEL + textwrap.dedent(source))
    environment = os.environ | {"PERFNB_CACHE_DIR": str(tmp_path), "DASK_TEMPORARY_DIRECTORY": str(tmp_path)}
    child = subprocess.run(
        [sys.executable, script, tmp_path / "killed"],
        capture_output=True,
        text=True,
        timeout=240,
        env=environment,
    )
    assert child.returncode == 0, child.stderr
    best, trials = json.loads(child.stdout.splitlines()[-1])
    assert (tmp_path / "killed").exists() and best == {"n": 3}, [each["reason"] for each in trials]
    assert all(trial["ratio"] < 5 for trial in trials if trial["status"] == "ok")
    return trials


def test_a_dask_sweep_outlives_a_killed_worker(tmp_path):
    trials = sweep(
        tmp_path,
        """
        ONCE = True
        if __name__ == "__main__":
            from distributed import Client, LocalCluster

            cluster = LocalCluster(
                n_workers=2,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            )
            with cluster, Client(cluster) as client:
                sweep(client)
        """,
    )
    assert [trial["status"] for trial in trials] == ["ok"] * 4 + ["wrong"] + ["ok"] * 3


def test_a_configuration_that_kills_its_worker_costs_only_its_own_trial(tmp_path):
    trials = sweep(
        tmp_path,
        """
        ONCE = False
        if __name__ == "__main__":
            from concurrent.futures import ProcessPoolExecutor

            with ProcessPoolExecutor(2) as pool:
                sweep(pool)
        """,
    )
    assert [trial["status"] for trial in trials] == ["ok"] * 4 + ["wrong", "error", "ok", "ok"]
    assert "worker was lost" in trials[5]["reason"]


def test_a_sticky_error_on_a_worker_stops_the_search(tmp_path):
    script = tmp_path / "sticky.py"
    script.write_text(
        textwrap.dedent("""
        import perfnb
        from concurrent.futures import ProcessPoolExecutor

        def kernel(n):
            if n == 2:
                raise RuntimeError("cudaErrorIllegalAddress: an illegal memory access was encountered")
            return 1

        if __name__ == "__main__":
            with ProcessPoolExecutor(1) as pool:
                try:
                    perfnb.tune(kernel, {"n": range(4)}, executor=pool, samples=3, trace="none")
                except perfnb.PerfnbError as error:
                    print(error, *error.report.trials["status"])
                resumed = perfnb.tune(kernel, {"n": range(4)}, executor=pool, samples=3, trace="none")
                print(*resumed.trials["status"])
        """)
    )
    environment = os.environ | {"PERFNB_CACHE_DIR": str(tmp_path)}
    child = subprocess.run(
        [sys.executable, script], capture_output=True, text=True, timeout=240, env=environment
    )
    stopped, resumed = child.stdout.splitlines()
    assert "in n=2" in stopped and stopped.endswith("restart the workers ok ok error unchecked")
    assert resumed == "ok ok error ok"


def test_threads_would_share_the_inputs_so_the_trials_run_here():
    with ThreadPoolExecutor(2) as pool:
        report = perfnb.tune(lambda n: 1, {"n": [1, 2]}, executor=pool, cache=False, trace="none")
    assert list(report.trials["status"]) == ["ok", "ok"]
    assert "executor was not used" in " ".join(report.evidence.checks[0].measurement.notes)
