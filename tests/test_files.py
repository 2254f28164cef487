"""Saved models and buffers: atomic, typed, versioned and free of pickles."""

import json
import os
import zipfile
from collections import deque

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import LinearSchedule

from sb3_mrlsq import LSDQN, MRLSDQN
from sb3_mrlsq.common.storage.archive import MANIFEST, CustomCodeError
from sb3_mrlsq.common.storage.atomic import atomic_write
from sb3_mrlsq.common.storage.codec import Attachments, decode, encode
from tests.toys import MIXED, Noise, small


@pytest.fixture
def saved(tmp_path):
    small().learn(40).save(tmp_path / "model")
    return tmp_path / "model.zip"


def edit_manifest(path, **changes):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[MANIFEST] = json.dumps(json.loads(members[MANIFEST]) | changes)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


@pytest.mark.parametrize(
    "value",
    [
        {1: (2, [3.0, None]), "dict": {"tuple": ()}, (1, 2): {b"\0"}},
        [float("inf"), np.float32(0.1), np.int64(3), np.True_, b"", [b"a", b""], 2**100],
        deque([1], maxlen=5),
        [MIXED, spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary([2, 2])],
        [th.nn.Tanh, th.optim.RMSprop, ReplayBuffer, LinearSchedule(1, 0, 0.5)],
    ],
)
def test_values_keep_their_types(value):
    text = json.dumps(encode(value, Attachments()), allow_nan=False)
    assert repr(decode(json.loads(text), Attachments())) == repr(value)


@pytest.mark.parametrize(
    "data", [{"class": "os:system"}, {"class": "torch.optim.adam:adam"}, {"record": ["pathlib:Path", []]}]
)
def test_a_file_cannot_name_arbitrary_code(data):
    with pytest.raises(ValueError, match="a file may"):
        decode(data, Attachments())


@pytest.mark.parametrize("method", ["save", "save_replay_buffer", "save_checkpoint"])
def test_a_failed_write_keeps_the_older_file(method, tmp_path, monkeypatch):
    model, path = small().learn(20), tmp_path / "file.zip"
    getattr(model, method)(path)
    before = path.read_bytes()

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("safetensors.torch.save", full_disk)
    with pytest.raises(OSError, match="No space"):
        getattr(model.learn(20), method)(path)
    assert path.read_bytes() == before
    assert os.listdir(tmp_path) == ["file.zip"]


def test_only_a_dead_writers_draft_is_removed(saved):
    drafts = [saved.with_name(f".model.zip.0.{pid}.part") for pid in (2**22 + 1, os.getpid(), os.getppid())]
    for draft in drafts:
        draft.touch()
    with atomic_write(saved) as still_open:
        small().save(saved)
        still_open.write(b"last")
    assert ([draft.exists() for draft in drafts], saved.read_bytes()) == ([False, False, True], b"last")


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:2000] + b"xx" + b[2002:]])
def test_a_damaged_file_says_so(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(ValueError, match=r"model\.zip is truncated, damaged or not"):
        MRLSDQN.load(saved)


def test_the_wrong_class_or_kind_of_file_is_named(saved, tmp_path):
    with pytest.raises(ValueError, match="model of MRLSDQN"):
        LSDQN.load(saved)
    with pytest.raises(ImportError, match="opens with MRLSDQN from sb3_mrlsq"):
        DQN.load(saved)
    with pytest.raises(ValueError, match="holds a model, not a checkpoint"):
        MRLSDQN.load_checkpoint(saved, Noise())
    DQN("MlpPolicy", Noise(), buffer_size=1).save(tmp_path / "sb3")
    with pytest.raises(ValueError, match="looks like a Stable-Baselines3 model"):
        MRLSDQN.load(tmp_path / "sb3")
    edit_manifest(saved, format=99, sb3_mrlsq="7.0")
    with pytest.raises(ValueError, match=r"format 99, from sb3_mrlsq 7\.0"):
        MRLSDQN.load(saved)


def test_arguments_to_load_are_checked_and_used(saved):
    with pytest.raises(ValueError, match=r"learning_rte.*Did you mean learning_rate"):
        MRLSDQN.load(saved, learning_rte=0.1)
    with pytest.raises(ValueError, match="n_best cannot change"):
        MRLSDQN.load(saved, n_best=3)
    with pytest.raises(ValueError, match="gamma must be"):
        MRLSDQN.load(saved, gamma=2)
    exploration = {"exploration_fraction": 1, "exploration_final_eps": 0.5}
    model = MRLSDQN.load(saved, Noise(), gamma=0.5, n_steps=3, learning_rate=0.125, **exploration).learn(40)
    assert set(model.replay.sample(200, model._rng).discounts.flatten().tolist()) == {0, 0.5, 0.25, 0.125}
    assert (model.policy.optimizer.param_groups[0]["lr"], model.exploration_rate) == (0.125, 0.5)


def test_custom_code_needs_consent_and_the_same_python(tmp_path):
    path = tmp_path / "model.zip"
    small(learning_rate=lambda progress: progress / 8).save(path)
    assert MRLSDQN.load(path).lr_schedule(0.5) == 1 / 16
    with pytest.raises(CustomCodeError, match="lambda"):
        MRLSDQN.load(path, allow_pickle=False)
    edit_manifest(path, python="3.3")
    with pytest.raises(ValueError, match=r"Python 3\.3.*custom_objects"):
        MRLSDQN.load(path)
    assert MRLSDQN.load(path, custom_objects={"learning_rate": 0.25}, allow_pickle=False).lr_schedule(0.5) == 0.25
    assert MRLSDQN.load(path, learning_rate=0.25).lr_schedule(0.5) == 0.25


def test_attributes_can_be_kept_or_left_out_and_no_path_is_stored(tmp_path):
    model = small(tensorboard_log=str(tmp_path))
    model.note, model.secret = {1: (2,)}, "secret"
    model.save(tmp_path / "model", exclude=["secret"])
    loaded = MRLSDQN.load(tmp_path / "model")
    assert (loaded.note, hasattr(loaded, "secret"), loaded.tensorboard_log) == ({1: (2,)}, False, None)


@pytest.mark.parametrize(
    "settings", [{"kind": "dict"}, {"kind": "cnn", "compress_replay": True}, {"replay_buffer_class": ReplayBuffer}]
)
def test_a_saved_buffer_gives_the_same_samples(settings, tmp_path):
    first, second = small(**settings).learn(80), small(**settings)
    first.save_replay_buffer(tmp_path / "buffer")
    second.load_replay_buffer(tmp_path / "buffer")
    samples = []
    for model in (first, second):
        np.random.seed(0)
        samples.append(model.replay.sample(100, np.random.default_rng(0))[:5])
    th.testing.assert_close(*samples, rtol=0, atol=0)


def test_a_buffer_from_other_environments_is_refused(tmp_path):
    small().learn(8).save_replay_buffer(tmp_path / "buffer")
    with pytest.raises(ValueError, match="saved with 1 environments, and the model has 3"):
        small(env=make_vec_env(Noise, 3)).load_replay_buffer(tmp_path / "buffer")
    with pytest.raises(ValueError, match="other spaces"):
        small(kind="cnn").load_replay_buffer(tmp_path / "buffer")
