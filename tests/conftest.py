import pytest


@pytest.fixture(autouse=True)
def own_store(tmp_path, monkeypatch):
    """Records and stored measurements go to a folder of each test's own."""
    monkeypatch.setenv("HYPOTEST_DIR", str(tmp_path / ".hypotest"))


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
