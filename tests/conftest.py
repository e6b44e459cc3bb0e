import random
import secrets

import hypothesis
import pytest
import torch as th

th.set_num_threads(1)
# On a GPU, compare convolutions at full precision.
th.backends.cudnn.allow_tf32 = False

hypothesis.settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True)
def repeatable_seeds(monkeypatch):
    """Commands without ``--seed`` draw the same seeds each time that a test runs."""
    monkeypatch.setattr(secrets, "randbelow", random.Random(0).randrange)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Work in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
