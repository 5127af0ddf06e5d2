"""By default, what was loaded is whole, and no longer depends on its file."""

import io
import zipfile

import numpy as np
import pytest

import ndview as nd

VALUES = np.arange(100_000, dtype=np.float32)


def test_numpy_may_save_over_the_file(tmp_path):
    npy, npz = tmp_path / "x.npy", tmp_path / "x.npz"
    np.save(npy, VALUES)
    np.save(npy, nd.load(npy))
    np.savez(npz, a=VALUES)
    np.savez(npz, **nd.load(npz), b=VALUES)
    with np.load(npz) as both:
        assert all(np.array_equal(x, VALUES) for x in (np.load(npy), both["a"], both["b"]))


@pytest.mark.parametrize("padding", [0, 100_000])
def test_a_changed_float_is_noticed(tmp_path, padding):
    path, member = tmp_path / "x.npz", io.BytesIO()
    np.save(member, VALUES)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.npy", member.getvalue() + bytes(padding))
    path.write_bytes(path.read_bytes().replace(VALUES[500:502].tobytes(), bytes(8)))
    with pytest.raises(nd.FormatError, match="CRC"):
        nd.load(path)


@pytest.mark.parametrize("mmap", [False, True])
def test_no_damage_to_the_directory_hides_a_member(tmp_path, mmap):
    path = tmp_path / "x.npz"
    np.savez(path, a=VALUES[:2], b=VALUES[:3], c=VALUES[:4])
    whole, refused = path.read_bytes(), 0
    for place in range(whole.index(b"PK\x01\x02"), len(whole)):
        for byte in 0, ord("/"), 51, 102, 255:
            path.write_bytes(whole[:place] + bytes([byte]) + whole[place + 1 :])
            try:
                loaded = nd.load(path, mmap=mmap)
            except nd.FormatError:
                refused += 1
            else:
                assert {name: x.size for name, x in loaded.items()} == {"a": 2, "b": 3, "c": 4}
    assert refused
