import pytest

from tests.runtime.parties import Deployment


@pytest.fixture
def deployment(tmp_path):
    yield (made := Deployment(tmp_path))
    made.close()


@pytest.fixture
def undisturbed(deployment, small_run, tmp_path, monkeypatch):
    """Simulates the deployment's recipe."""

    def simulate():
        (tmp_path / "simulation").mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / "simulation")
        return small_run(deployment.recipe)

    return simulate
