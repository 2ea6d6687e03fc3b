"""`pytest --hypotest` runs each hypothesis as a test.

Every pytest run in the environment loads this file, so the rest of hypotest is imported only after the flag is seen.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from hypotest.core.record import Result
    from hypotest.experiments.hypothesis import Hypothesis


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("hypotest").addoption
    add("--hypotest", action="store_true", help="Run each module-level ht.Hypothesis as a test.")
    add("--hypotest-seed", type=int, metavar="N", help="The seed for the order of rows and for controls.")
    add("--hypotest-model", action="append", metavar="NAME", help="A hub name or a folder. Repeat it to test on each.")
    add("--hypotest-revision", metavar="NAME", help="A branch, tag or commit of a model on the hub.")
    add("--hypotest-dtype", metavar="NAME", help="float32, bfloat16 or float16.")
    add("--hypotest-backend", metavar="NAME", help="auto, packed or trace.")
    add("--hypotest-device", metavar="NAME", help="cpu, cuda, cuda:1 or mps. Default: CUDA if there is one.")
    add("--hypotest-plugin", action="append", default=[], metavar="FILE", help="Load a plugin file or module.")
    add("--hypotest-html", type=Path, metavar="FILE", help="Write the report as one HTML page.")
    add("--hypotest-test-prompts", type=int, dest="hypotest_prompts", metavar="N", help="Test on exactly N prompts.")
    add("--hypotest-force", action="store_true", help="Overwrite a page that hypotest did not write.")
    add("--hypotest-fresh", action="store_true", help="Measure again what is already stored.")


def pytest_configure(config: pytest.Config) -> None:
    if config.option.hypotest:
        config.pluginmanager.register(Run(config), "hypotest-run")


class Run:
    """Collects hypotheses, and judges them in one session with one record."""

    def __init__(self, config: pytest.Config) -> None:
        from hypotest.core.errors import InputError
        from hypotest.core.outputs import check_replaceable, check_writable
        from hypotest.runner.across import labelled
        from hypotest.runner.session import Session

        given = config.option
        self.html: Path | None = given.hypotest_html and given.hypotest_html.absolute()
        if self.html and config.getoption("numprocesses", None):
            raise pytest.UsageError("--hypotest-html needs one process, as each worker of -n keeps its own record.")
        if self.html and self.html.suffix.lower() not in (".html", ".htm"):
            raise pytest.UsageError(_shown(f"--hypotest-html takes a name such as report.html, not {self.html.name}."))
        names = "seed", "revision", "dtype", "backend", "device", "fresh", "prompts"
        options = {name: getattr(given, f"hypotest_{name}") for name in names}
        try:
            self.models = list(labelled(given.hypotest_model or ()))
            self.session = Session(plugins=given.hypotest_plugin, **options)
            check_writable(self.session.path)
            if self.html:
                check_replaceable(self.html, given.hypotest_force, "--hypotest-force")
        except InputError as error:
            raise pytest.UsageError(_shown(error)) from error
        self.lines: list[str] = []
        self._unfinished: dict[str, Hypothesis] = {}
        self._loaded: dict[Any, Any] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> Generator[None, list[Any], list[Any]]:
        """A hypothesis file is read as `hypotest run` reads it, and not as a test module too."""
        from hypotest.runner.collect import is_hypothesis_file

        found = yield
        if any(map(file_path.match, parent.config.getini("python_files"))) or not is_hypothesis_file(file_path):
            return found
        others = [collector for collector in found if not isinstance(collector, pytest.Module)]
        return [HypothesisFile.from_parent(parent, path=file_path), *others]

    def pytest_pycollect_makeitem(self, collector: pytest.Collector, name: str, obj: object) -> list[Any] | None:
        """Hypotheses in ordinary test modules count too, each under its first name."""
        from hypotest.experiments.hypothesis import Hypothesis

        if not isinstance(collector, pytest.Module) or not issubclass(type(obj), Hypothesis):
            return None
        first = next(key for key, value in vars(collector.obj).items() if value is obj)
        return self.items(collector, {name: obj}) if name == first else []

    def items(self, parent: pytest.Collector, hypotheses: dict[str, Any]) -> list[HypothesisItem]:
        runs = self.session.on_models(hypotheses, self.models)
        return [HypothesisItem.from_parent(parent, name=name, hypothesis=one) for name, one in runs.items()]

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Model by model, so that one is loaded at a time."""
        if len(self.models) > 1:
            items.sort(key=lambda i: self.models.index(i.hypothesis.model) if isinstance(i, HypothesisItem) else -1)

    def judge(self, item: HypothesisItem) -> Result:
        """A model stays loaded for as long as a later test names it."""
        items = [other for other in item.session.items if isinstance(other, HypothesisItem)]
        counts = Counter(other.name for other in items)
        names = {other: other.name if counts[other.name] == 1 else other.nodeid for other in items}
        if not self._unfinished and not hasattr(item.config, "workerinput"):  # an xdist worker runs only some items
            self._unfinished = {names[other]: other.hypothesis for other in items}
        plan = self.session.plan(names[item], item.hypothesis)
        later = [other.model_key for other in items[items.index(item) + 1 :]]
        loaded = self._loaded | {item.model_key: plan.lab.model}
        self._loaded = {model: source for model, source in loaded.items() if model in later}
        result = self.session.judge(plan)
        self._unfinished.pop(names[item], None)
        self.session.keep(result, item.hypothesis, self._unfinished)
        return result

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        from hypotest.core.errors import InputError

        if session.exitstatus != pytest.ExitCode.INTERRUPTED:
            self.session.finish()
        if not self.session.results:
            return
        self.lines += [f"hypotest: {note}" for note in self.session.notes]
        self.lines.append(f"hypotest record: {self.session.path}")
        if self.html:
            from hypotest.report.page import write_page

            try:
                write_page(self.session.record, self.html)
                self.lines.append(f"hypotest report: {self.html}")
            except InputError as error:
                self.lines.append(f"hypotest report: error: {error}")
                session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for line in self.lines:
            terminalreporter.write_line(_shown(line))


class HypothesisFile(pytest.File):
    def collect(self) -> Iterator[HypothesisItem]:
        from hypotest.core.errors import InputError
        from hypotest.runner.collect import hypotheses_in

        try:
            found = hypotheses_in(self.path)
        except InputError as error:
            raise self.CollectError(_shown(error)) from error
        yield from _run_of(self).items(self, found)


class HypothesisItem(pytest.Item):
    """Passes if the verdict is the expected one, and no experiment crashed."""

    def __init__(self, *, hypothesis: Hypothesis, **options: Any) -> None:
        super().__init__(**options)
        self.hypothesis = hypothesis
        self.model_key = repr(hypothesis.model_options), hypothesis.model

    def runtest(self) -> None:
        from hypotest.core.errors import InputError
        from hypotest.report.terminal import plain_text

        try:
            result = _run_of(self).judge(self)
        except InputError as error:
            raise pytest.fail.Exception(_shown(error), pytrace=False) from None
        self.user_properties.append(("verdict", result.verdict.value))
        if result.errors or not result.as_expected:
            pytest.fail("An experiment crashed.\n" * bool(result.errors) + plain_text(result), pytrace=False)
        self.add_report_section("call", "evidence", plain_text(result))

    def reportinfo(self) -> tuple[Path, int, str]:
        file, _, line = self.hypothesis.place.rpartition(":")
        return self.path, int(line) - 1 if Path(file).resolve() == self.path.resolve() else 0, self.name


def _run_of(node: pytest.Item | pytest.Collector) -> Run:
    run = node.config.pluginmanager.get_plugin("hypotest-run")
    assert isinstance(run, Run)
    return run


def _shown(message: object) -> str:
    from hypotest.core.terminal import text

    return text(message).plain
