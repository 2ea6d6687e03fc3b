"""Loading plugins, the hooks other than experiments, and the built-in plugins' use of the public API."""

import ast
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import hypotest as ht
import hypotest_plugins
import tiny
from hypotest.core.registry import Registry
from hypotest.experiments.checks import experiments_of
from hypotest.lab.metrics import metrics_of
from test_plugins_tutorial import PAGE, cli, install

HEADER = "import hypotest as ht\n"
HOOK = HEADER + "@ht.hookimpl\n"
NAMED = (
    HEADER + "class Mine(ht.Experiment):\n    name = {!r}\n@ht.hookimpl\ndef hypotest_experiments(): return [Mine()]"
)


pytestmark = pytest.mark.usefixtures("empty_folder")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("\nimport absent_package", "No module named 'absent_package' (FOLDER/mine.py:2)"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit(0)", "SystemExit"),
        (HOOK + "def hypotest_experiment(): pass", "Did you mean 'hypotest_experiments'?"),
        (HOOK + "def hypotest_experiments(model): pass", "model"),
        (HEADER + "def hypotest_metrics(): pass", "hypotest_metrics would never be called"),
        (NAMED.format("mine") + "\ndef hypotest_metrics(): pass", "hypotest_metrics would never be called"),
        (HEADER, "implements no hook"),
        (HOOK + "def hypotest_experiments(): return 1 / 0", "division by zero (FOLDER/mine.py:3)"),
        (HOOK + "def hypotest_experiments(): return [ht.Experiment]", "must return ht.Experiment objects"),
        (NAMED.format(""), "Mine has no name"),
        (NAMED.format("ablation"), "hypotest_plugins.ablation and mine.py both provide 'ablation'"),
        (HOOK + "def hypotest_metrics(): return [ht.Metric('negative_kl', abs)]", "both provide 'negative_kl'"),
    ],
)
def test_a_faulty_plugin_is_named(source, cause, tmp_path):
    Path("mine.py").write_text(source)
    result = cli("plugins", "-p", "mine.py")
    assert result.exit_code == 4
    assert "mine.py" in result.stderr and cause.replace("FOLDER", str(tmp_path.resolve())) in result.stderr


@pytest.mark.parametrize(
    ("name", "cause"), [("gone.py", "no such file"), ("gone", "No module named"), ("some/folder", "a .py file")]
)
def test_a_missing_plugin_is_named(name, cause):
    with pytest.raises(ht.InputError, match=f"plugin {name} failed to load: .*{cause}"):
        Registry([name])


def test_an_installed_plugin_that_fails_to_load_is_named(tmp_path, monkeypatch):
    Path("pyproject.toml").write_text('[project]\nname = "stale"\nentry-points.hypotest.stale = "removed_module"')
    install(tmp_path, monkeypatch)
    with pytest.raises(ht.InputError, match=r"plugin stale \(removed_module\) failed to load"):
        Registry()


def test_one_file_under_two_spellings_is_loaded_once(tmp_path):
    Path("mine.py").write_text(NAMED.format("mine"))
    assert "mine" in experiments_of(Registry(["mine.py", "./mine.py", tmp_path / "mine.py"]))


def test_an_object_is_a_plugin():
    class Metrics:
        @ht.hookimpl
        def hypotest_metrics(self):
            yield ht.Metric("mine", abs)

    assert "mine" in metrics_of(Registry(Metrics()))
    assert "mine" not in metrics_of(Registry())


@pytest.fixture
def extras():
    Path("extras.py").write_text(PAGE["extras.py"])
    return ["extras.py"]


def plain_probabilities(model, task):
    for row in task:
        ids, (answer,) = tiny.TOKENIZER.encode(f"<s> {row['clean']}"), tiny.TOKENIZER.encode(row["answer"])
        yield model(torch.tensor([ids])).logits[0, -1].softmax(-1)[answer].item()


def test_the_metric_hook(extras):
    expected = list(plain_probabilities(tiny.model(), tiny.task()))
    np.testing.assert_allclose(tiny.lab(metric="probability", plugins=extras).run(), expected, rtol=1e-4)


def test_the_reader_hook(extras):
    Path("mine.edges").write_text("a0.h1 a1.h2\na1.h2 logits\n")
    assert list(ht.read_circuit("mine.edges", plugins=extras).edges) == [("a0.h1", "a1.h2"), ("a1.h2", "logits")]
    assert list(ht.read_circuit("mine.edges", top=1, plugins=extras).edges) == [("a0.h1", "a1.h2")]
    with pytest.raises(ht.InputError, match="no known circuit format"):
        ht.read_circuit("mine.edges")


def test_the_family_hook(extras):
    sizes = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
    config = transformers.MinistralConfig(
        sliding_window=3, vocab_size=32, hidden_size=32, intermediate_size=48, initializer_range=0.2, **sizes
    )
    torch.manual_seed(0)
    model, task = transformers.MinistralForCausalLM(config).eval(), tiny.task()
    with pytest.raises(ht.InputError, match="add its ht"):
        ht.Lab(model, task, tokenizer=tiny.TOKENIZER).run(ht.Patch("a0"))
    lab = ht.Lab(model, task, tokenizer=tiny.TOKENIZER, metric="probability", plugins=extras)
    np.testing.assert_allclose(lab.run(), list(plain_probabilities(model, task)), rtol=1e-4)
    assert lab.model.backend == "packed"
    model.model.layers[0].self_attn.o_proj.register_forward_hook(lambda _, __, output: 0 * output)
    np.testing.assert_allclose(lab.run(ht.Patch("a0", "zero")), list(plain_probabilities(model, task)), rtol=1e-4)


def test_the_listing_shows_what_a_file_adds(extras):
    listing = cli("plugins", "-p", *extras).stdout
    assert ", probability\n" in listing and ", ministral\n" in listing and "Circuit readers: extras.py, " in listing


@pytest.mark.parametrize(
    "path", sorted(Path(hypotest_plugins.__file__).parent.glob("*.py")), ids=lambda path: path.name
)
def test_built_in_plugins_use_only_the_public_api(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        match node:
            case ast.Import(names=names):
                assert all(
                    (n.name, n.asname) == ("hypotest", "ht") for n in names if n.name.split(".")[0] == "hypotest"
                )
            case ast.ImportFrom(module=str(module)):
                assert module.split(".")[0] != "hypotest"
            case ast.Attribute(value=ast.Name(id="ht"), attr=name):
                assert name in dir(ht)
            case ast.Attribute(value=ast.Attribute(value=ast.Name(id="ht"), attr=package), attr=name):
                assert name in getattr(getattr(ht, package), "__all__", dir(getattr(ht, package)))
            case ast.Attribute(value=owner, attr=name) if name.startswith("_") and not name.startswith("__"):
                assert ast.unparse(owner) == "self"


def test_the_core_imports_no_built_in_plugin():
    for path in Path(ht.__file__).parent.rglob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        imports = [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
        assert "examples" in path.parts or not any("hypotest_plugins" in line for line in imports), path
