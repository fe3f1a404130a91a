"""Fixtures that several test files use."""

import os

import numpy as np
import pytest

pytest.register_assert_rewrite("helpers")

# Any message from Vulkan's validation layer then fails the call that caused it.
os.environ.setdefault("QC_VULKAN_VALIDATE", "1")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """An empty folder, which is also the current one."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
