"""An executor that spreads units over Ray actors, with several hypotheses in flight at once."""

from __future__ import annotations

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from hypotest.core.errors import InputError
from hypotest.core.record import Result
from hypotest.runner.cluster import connected
from hypotest.runner.evidence.units import Unit, Values
from hypotest.runner.plan.plan import Plan
from hypotest.runner.serialization import Worker, pack_model, pack_plan

MOST_CORES = 4  # for each CPU worker, unless their number is given
ATTEMPTS = 3  # how many workers one unit may take down
POLL_SECONDS = 0.05


@contextmanager
def ray_workers(address: str, device: str | None, most: int | None) -> Iterator[Workers]:
    if device not in (None, "cpu", "cuda"):
        raise InputError(f"with --ray the device is cpu or cuda, and each worker gets its own GPU; not {device!r}.")
    with connected(address) as ray:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        with closing(Workers(ray, *worker_resources(nodes, device, most))) as workers:
            yield workers


def worker_resources(
    nodes: list[dict[str, float]], device: str | None, most: int | None
) -> tuple[str, int, dict[str, int]]:
    """The device, the number of workers, and what each reserves: a GPU where there are any, or else some cores."""
    if device != "cpu" and (gpus := sum(int(node.get("GPU", 0)) for node in nodes)):
        return "cuda", min(gpus, most or gpus), {"num_gpus": 1}
    cores = [int(node.get("CPU", 0)) for node in nodes]
    if device == "cuda" or not any(cores):
        raise InputError(f"the Ray cluster has no {'GPU' if device == 'cuda' else 'CPU'}.")
    largest = max(cores) if most else min(MOST_CORES, max(cores))
    each = next((n for n in range(largest, 1, -1) if sum(count // n for count in cores) >= (most or 2)), 1)
    return "cpu", min(sum(count // each for count in cores), most or sum(cores)), {"num_cpus": each}


@dataclass(eq=False)
class _Actor:
    handle: Any
    started: Any
    batch: object = None  # the prompts whose base runs it holds


class Workers:
    """A pool of Ray actors. Each hypothesis has a thread, which holds a shared lock unless it waits for an actor."""

    def __init__(self, ray: Any, device: str, count: int, resources: dict[str, int]) -> None:
        self._ray, self.device, self._count = ray, device, count
        self._remote = ray.remote(**resources)(Worker)
        self._actors: list[_Actor] = []
        self._busy: set[_Actor] = set()
        self._shipped: dict[object, tuple[Plan, Any]] = {}
        self._threads, self._turn = ThreadPoolExecutor(count), threading.Lock()
        self._in_flight, self._closed = 0, False

    def map(self, judge: Callable[[Plan], Result], plans: Sequence[Plan]) -> Iterator[Result]:
        """The results in order. `judge` may use this object as its executor."""

        def in_turn(plan: Plan) -> Result:
            with self._turn:
                self._in_flight += 1
                try:
                    return judge(plan)
                finally:
                    self._in_flight -= 1

        return self._threads.map(in_turn, plans)

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(cancel_futures=True)
        for actor in self._actors:
            self._ray.kill(actor.handle)

    def __call__(self, plan: Plan, units: Sequence[Unit]) -> Iterator[tuple[Unit, Values]]:
        """Measure the units. A hypothesis uses only its share of the workers, as each repeats the unedited runs."""
        self._actors = self._actors or [self._new_actor() for _ in range(self._count)]
        waiting, deaths, shipped = deque(units), Counter[Unit](), self._ship(plan)
        running: dict[Any, tuple[_Actor, Unit]] = {}
        try:
            while waiting or running:
                share = -(-self._count // self._in_flight)
                while waiting and len(running) < share and (actor := self._take(plan, waiting[0])):
                    unit = waiting.popleft()
                    running[actor.handle.measure.remote(shipped, unit)] = actor, unit
                for call in self._ended(list(running)):
                    actor, unit = running.pop(call)
                    self._busy.remove(actor)
                    try:
                        yield unit, self._ray.get(call)
                    except self._ray.exceptions.RayTaskError as error:
                        raise InputError(error.cause) if isinstance(error.cause, InputError) else error from None
                    except self._ray.exceptions.RayError as error:
                        self._ray.kill(actor.handle)
                        self._actors[self._actors.index(actor)] = self._new_actor()
                        deaths[unit] += 1
                        if deaths[unit] < ATTEMPTS:
                            waiting.appendleft(unit)
                        elif unit.check < 0:
                            raise RuntimeError(f"{ATTEMPTS} Ray workers died on {plan.name}.") from error
                        else:
                            yield unit, {"crash": f"{error}\n{ATTEMPTS} Ray workers died on it".expandtabs()}
        finally:
            self._busy -= {actor for actor, _ in running.values()}

    def _new_actor(self) -> _Actor:
        handle = self._remote.remote(self.device, self._ray.get)
        return _Actor(handle, handle.ready.remote())

    def _ship(self, plan: Plan) -> tuple[Any, Any]:
        """Put the model and the plan in Ray's object store, once each. Holding the plan keeps its id from reuse."""
        hypothesis = plan.hypothesis
        model = hypothesis.model, id(hypothesis.tokenizer), *hypothesis.model_options.values()
        packers = {model: pack_model, id(plan): pack_plan}
        for key, pack in packers.items():
            if key not in self._shipped:
                self._shipped[key] = plan, self._ray.put(pack(plan))
        return self._shipped[model][1], self._shipped[id(plan)][1]

    def _take(self, plan: Plan, unit: Unit) -> _Actor | None:
        """An idle worker that has started, preferably one that has just run the same batch of prompts."""
        batch = id(plan), unit.step if unit.kind in ("gap", "effects") else unit.batch
        for actor in sorted(self._actors, key=lambda actor: actor.batch != batch):
            if actor not in self._busy and self._ray.wait([actor.started], timeout=0)[0]:
                self._busy.add(actor)
                actor.batch = batch
                return actor
        return None

    def _ended(self, calls: list[Any]) -> list[Any]:
        self._turn.release()
        try:
            time.sleep(0 if calls else POLL_SECONDS)
            ended = self._ray.wait(calls, timeout=POLL_SECONDS)[0]
        finally:
            self._turn.acquire()
        if self._closed:
            raise CancelledError
        return ended
