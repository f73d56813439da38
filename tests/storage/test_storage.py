import numpy as np
import pytest

from nnvmc import InputError, RunError
from nnvmc.storage import archive
from nnvmc.storage.archive import DamagedArchiveError, read_archive, write_archive
from nnvmc.storage.files import atomic_write

TREE = {"layer": {"kernel": np.arange(600.0).reshape(20, 30)}, "pair": (np.ones(2), np.int32(3))}


@pytest.fixture
def path(tmp_path):
    write_archive(tmp_path / "a.npz", {"note": "é"}, {"params": TREE})
    return tmp_path / "a.npz"


def test_a_tree_comes_back_and_numpy_alone_can_read_it(path):
    stored = read_archive(path)
    np.testing.assert_equal(stored.restore("params", TREE), TREE)
    assert stored.manifest == {"format": "nnvmc", "version": 2, "note": "é"}
    with np.load(path) as content:
        np.testing.assert_equal(content["params/layer/kernel"], TREE["layer"]["kernel"])


def test_a_misfit_names_each_array(path):
    template = {"layer": {"kernel": np.ones((2, 2)), "bias": np.ones(2)}}
    with pytest.raises(
        InputError, match=r"bias is missing.*pair/0 is unexpected.*kernel has shape"
    ):
        read_archive(path).restore("params", template)


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b[:-30],
        lambda b: bytes(len(b)),
        lambda b: b[:2000] + b"!" + b[2001:],
    ],
    ids=["empty", "truncated", "zeroed", "one byte"],
)
def test_damage_is_detected(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DamagedArchiveError):
        read_archive(path)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_nothing_is_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", manifest=np.array([Trap(tmp_path / "sprung")]))
    with pytest.raises(DamagedArchiveError):
        read_archive(tmp_path / "a.npz")
    assert not (tmp_path / "sprung").exists()


def test_a_newer_format_is_refused_rather_than_skipped(path, monkeypatch):
    monkeypatch.setattr(archive, "VERSION", 0)
    with pytest.raises(InputError, match="Upgrade") as caught:
        read_archive(path)
    assert not isinstance(caught.value, DamagedArchiveError)


def test_a_failed_write_leaves_the_old_file(path):
    before = path.read_bytes()
    with pytest.raises(RunError, match="No space left"), atomic_write(path) as file:
        file.write(b"half")
        raise OSError(28, "No space left on device")
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
