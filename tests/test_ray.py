"""`--ray`, on a real cluster that is bound to loopback."""

import ipaddress
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch

import hypotest as ht
from hypotest.core.record import Record
from hypotest.runner.collect import collect
from hypotest.runner.evidence.units import Unit, measure
from hypotest.runner.serialization import Worker, pack_model, pack_plan
from hypotest.runner.session import Session
from hypotest.runner.workers import worker_resources
from hypotest.testing import wired

WIRING = wired.Wiring()
FILE = """
from hypotest.testing import wired

wiring = wired.Wiring()
whole = wiring.hypothesis(claims=["contributes", "sufficient", "wired", "scrubbed"], model="model", max_prompts=128)
decoy = wiring.hypothesis(wiring.decoy(), metric="own", expect="falsified", max_prompts=128)
"""
PLUGIN = """
import functools, os, signal
import hypotest as ht

@functools.cache
def weight(candidate):
    return float(candidate is None)

def measure(lab, candidates):
    if os.path.isdir("workers"):
        os.makedirs(f"workers/{os.getpid()}/{id(lab.engine)}-{lab.model.name[-5:]}", exist_ok=True)
    if candidates[0] == "control" and os.path.isdir("kill"):
        os.rmdir("kill")
        os.kill(os.getpid(), signal.SIGKILL)
    print("from the plugin")
    return [(lab.run(metric="own") - lab.run(metric="own", on="corrupt")) * weight(c) for c in candidates]

class Mine(ht.Experiment):
    name = "mine"

    @functools.cached_property
    def controls(self):
        return ht.Controls("nothing", lambda lab, rng: "control")

    def checks(self, hypothesis):
        yield ht.Check("contributes", "it", measure, above=0.1, controls=self.controls)

@ht.hookimpl
def hypotest_experiments():
    return [Mine()]

@ht.hookimpl
def hypotest_metrics():
    return [ht.Metric("own", lambda prediction: 2 * prediction.logit_difference)]
"""
GONE = "\nimport os\nos.remove(__file__)"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAY_AUTH_TOKEN", "for-these-tests")


@pytest.fixture
def one_thread(monkeypatch):
    """The number of threads can change the last bits of a product."""
    threads = torch.get_num_threads()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def watched(command):
    """Run a command; give its output, and its processes' command lines and addresses."""
    search = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    process = subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"PYTHONPATH": search})
    lines, addresses = set(), set()
    while True:
        with suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=2)[0], process.returncode, lines, addresses
        with suppress(psutil.Error):
            for child in psutil.Process(process.pid).children(recursive=True):
                lines.add(" ".join(child.cmdline()))
                addresses |= {end.ip for found in child.net_connections() for end in (found.laddr, found.raddr) if end}


@pytest.mark.slow
def test_a_local_cluster_that_loses_a_worker_gives_the_same_record(one_thread, monkeypatch):
    pytest.importorskip("ray")
    WIRING.save("model")
    Path("h.py").write_text(FILE + GONE)
    Path("plugin.py").write_text(PLUGIN + GONE)
    with monkeypatch.context() as patch:
        patch.setenv("HYPOTEST_DIR", "alone")
        (alone := Session(plugins=["plugin.py"])).run(collect(["h.py"]))

    Path("h.py").write_text(FILE + GONE)
    Path("plugin.py").write_text(PLUGIN + GONE)
    for flag in ("kill", "workers"):
        Path(flag).mkdir()
    options = ["-p", "plugin.py", "--json", "--ray", "local", "--workers", "2", "--device", "cpu"]
    output, code, lines, addresses = watched([sys.executable, "-m", "hypotest", "run", "h.py", *options])

    assert code == 0
    assert Record.model_validate_json(output).hypotheses == alone.results
    assert not Path("kill").exists()
    loads = [[load.name[-5:] for load in worker.iterdir()] for worker in Path("workers").iterdir()]
    assert len(loads) >= 2
    assert all(len(set(models)) == len(models) for models in loads)
    assert any("gcs_server" in line for line in lines)
    assert not any("dashboard.py" in line for line in lines)
    assert addresses
    assert all(ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in addresses)


@pytest.mark.parametrize("change", ["weights", "inputs"])
def test_a_worker_refuses_files_that_differ(change):
    pytest.importorskip("ray")

    class Reading(ht.Experiment):
        name = "reading"

        def checks(self, hypothesis):
            yield ht.Check("contributes", "it", lambda lab, _: [lab.run()], above=0.1, inputs=Path("vector.txt"))

    Path("vector.txt").write_text("1")
    plan = Session().plan("h", WIRING.hypothesis(model=WIRING.save("model"), experiments=[Reading()], max_prompts=32))
    parcels, unit = (pack_model(plan), pack_plan(plan)), Unit("effects", 0)
    assert Worker("cpu", bytes).measure(parcels, unit) == measure(plan, unit)
    wired.Wiring(seed=1).save("model") if change == "weights" else Path("vector.txt").unlink()
    with pytest.raises(ht.InputError, match=r"Ray worker.*(weights|vector\.txt).* differs? from"):
        Worker("cpu", bytes).measure(parcels, unit)


@pytest.mark.parametrize(
    ("nodes", "device", "most", "expected"),
    [
        ([{"CPU": 1}], None, None, ("cpu", 1, {"num_cpus": 1})),
        ([{"CPU": 2}], None, None, ("cpu", 2, {"num_cpus": 1})),
        ([{}, {"CPU": 16}, {"CPU": 6}], None, None, ("cpu", 5, {"num_cpus": 4})),
        ([{"CPU": 16}], None, 2, ("cpu", 2, {"num_cpus": 8})),
        ([{"CPU": 2}], None, 9, ("cpu", 2, {"num_cpus": 1})),
        ([{"CPU": 8}, {"CPU": 8, "GPU": 3}], None, None, ("cuda", 3, {"num_gpus": 1})),
        ([{"CPU": 8, "GPU": 3}], "cpu", None, ("cpu", 2, {"num_cpus": 4})),
    ],
)
def test_each_worker_takes_a_gpu_or_some_cores(nodes, device, most, expected):
    assert worker_resources(nodes, device, most) == expected


def test_a_dead_or_misspelt_address_is_refused():
    pytest.importorskip("ray")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(ht.InputError, match=r"no Ray cluster answers at 127\.0\.0\.1"):
            ht.run(WIRING.hypothesis(max_prompts=32), ray=f"127.0.0.1:{unheard.getsockname()[1]}")
    with pytest.raises(ht.InputError, match="HOST:PORT"):
        ht.run(WIRING.hypothesis(max_prompts=32), ray="locl")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ht.InputError, match="extra 'ray'"):
        ht.run(WIRING.hypothesis(max_prompts=32), ray="local")
