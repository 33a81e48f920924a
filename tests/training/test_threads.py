"""Sharing the cores. Whether that is quick is for `benchmarks/busy.py` to say."""

import threading
from contextlib import contextmanager

import numba
import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info

from tests.support import toy
from torch_rgmp import RGMPClassifier
from torch_rgmp.training import threads


@pytest.fixture
def cores_left(monkeypatch, two_threads):
    """A machine on which the test says how many cores are left, and that is looked at often."""
    machine = {"cores": 2.0}
    monkeypatch.setattr(threads, "_SECONDS_PER_LOOK", 0.005)
    monkeypatch.setattr(threads, "_cores_left_to_us", lambda before, after: machine["cores"])
    return machine


@pytest.fixture
def sleepers(monkeypatch):
    """Events for the start and the end of the real sleepers."""
    events = {"started": threading.Event(), "ended": threading.Event()}
    real = threads._sleepers

    @contextmanager
    def watched(count):
        with real(count):
            events["started"].set()
            yield
        events["ended"].set()

    monkeypatch.setattr(threads, "_sleepers", watched)
    return events


def test_cores_that_others_use_are_not_left_to_us():
    before = threads._Usage(wall=10, idle=100, ours=5)
    assert threads._cores_left_to_us(before, threads._Usage(12, 102, 7)) == 2
    assert threads._cores_left_to_us(before, threads._Usage(12, 100, 7)) == 1


def test_sleepers_come_and_go_with_the_crowd(cores_left, sleepers):
    before = set(threading.enumerate())
    with threads.sharing_cores(), threads.sharing_cores():
        assert len(set(threading.enumerate()) - before) == 1  # one watcher, and no sleeper
        cores_left["cores"] = 1.0
        assert sleepers["started"].wait(60)
        cores_left["cores"] = 2.0
        assert sleepers["ended"].wait(60)
    assert set(threading.enumerate()) <= before


def test_an_error_leaves_no_thread_behind(cores_left, sleepers):
    cores_left["cores"] = 1.0
    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt), threads.sharing_cores():
        assert sleepers["started"].wait(60)
        raise KeyboardInterrupt
    assert set(threading.enumerate()) <= before
    assert not threads._watching.locked()


def test_a_crowd_changes_neither_a_fit_nor_any_setting(cores_left, sleepers):
    def settings():
        pools = {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}
        return torch.get_num_threads(), numba.get_num_threads(), pools

    def probabilities():
        X, y = toy(300)
        options = {"max_epochs": 1, "random_state": 0, "verbose": False, "device": "cpu"}
        return RGMPClassifier(**options).fit(X, y).predict_proba(X)

    quiet = probabilities()
    assert not sleepers["started"].is_set()
    before = settings()
    cores_left["cores"] = 1.0
    np.testing.assert_array_equal(probabilities(), quiet)
    assert sleepers["started"].is_set()
    assert settings() == before
