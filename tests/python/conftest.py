"""Fixtures that several test files use."""

import numpy as np
import pytest

pytest.register_assert_rewrite("helpers")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """An empty folder, which is also the current one."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
