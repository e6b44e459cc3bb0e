import hypothesis
import pytest
import torch as th

th.set_num_threads(1)
# On a GPU, compare convolutions at full precision.
th.backends.cudnn.allow_tf32 = False

hypothesis.settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Work in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
