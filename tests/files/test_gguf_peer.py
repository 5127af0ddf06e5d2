"""Files pass between ndview and the gguf package, in both directions."""

import numpy as np
import pytest

import ndview as nd
from ndview._files.loading import read_members

from ..support import bf16, random_values
from ..weights import BLOCKS, random_bytes
from .samples import GGUF_DTYPES, assert_loaded

gguf = pytest.importorskip("gguf")
Type, ValueType = gguf.GGMLQuantizationType, gguf.GGUFValueType

RNG = np.random.default_rng(0)
ARRAYS = {f"é {dtype}": random_values(RNG, (2, 3, 5), dtype) for dtype in GGUF_DTYPES}
QUANTISED = {
    format: np.frombuffer(random_bytes(RNG, (3, 512), format), np.uint8).reshape(3, -1)
    for format in BLOCKS
}
NUMBER_TYPES = [kind for kind in ValueType if kind not in (ValueType.STRING, ValueType.ARRAY)]


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_everything(path, alignment=32, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_custom_alignment(alignment)
    for kind in NUMBER_TYPES:
        writer.add_key_value(kind.name, 1, kind)
        writer.add_key_value(f"{kind.name}.array", [0, 1], ValueType.ARRAY, kind)
    writer.add_array("tokens", ["", "▁é", "a b"])
    for name, array in ARRAYS.items():
        writer.add_tensor(name, array, raw_dtype=Type.BF16 if array.dtype == bf16 else None)
    for format, blocks in QUANTISED.items():
        writer.add_tensor(format, blocks, raw_dtype=Type[format.upper()])
    finish(writer)
    return path


def assert_everything_loads(path):
    loaded, metadata = nd.load(path), nd.load_metadata(path)
    assert list(loaded) == [*ARRAYS, *QUANTISED]
    for name, array in ARRAYS.items():
        assert_loaded(loaded[name], array)
    for format, blocks in QUANTISED.items():
        expected = gguf.dequantize(blocks, Type[format.upper()])
        np.testing.assert_array_equal(loaded[format].unpack().numpy(), expected, strict=True)
    for kind in NUMBER_TYPES:
        dtype = np.dtype(kind.name.lower())
        assert (type(metadata[kind.name]), metadata[kind.name]) == (dtype.type, 1)
        expected = np.array([0, 1], dtype)
        np.testing.assert_array_equal(metadata[f"{kind.name}.array"], expected, strict=True)
    assert (metadata["general.architecture"], metadata["tokens"]) == ("llama", ["", "▁é", "a b"])


@pytest.mark.parametrize("alignment", [32, 64, 4096])
def test_its_file_loads_and_saves_to_the_same_bytes(tmp_path, alignment):
    theirs = write_everything(tmp_path / "theirs.gguf", alignment)
    assert_everything_loads(theirs)
    nd.save(tmp_path / "ours.gguf", nd.load(theirs), metadata=nd.load_metadata(theirs))
    assert (tmp_path / "ours.gguf").read_bytes() == theirs.read_bytes()


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_its_split_file_loads(tmp_path, small_first_shard):
    write_everything(tmp_path / "x.gguf", split_max_tensors=7, small_first_shard=small_first_shard)
    assert_everything_loads(min(tmp_path.iterdir()))


def test_it_reads_our_file(tmp_path):
    values = random_values(RNG, (5, 64), np.float32)
    tensors = {"q8": nd.pack(values, "q8_0"), "q4": nd.pack(values, "q4_0"), "t": values.T}
    metadata = {"count": 3, "shift": -3, "eps": 0.5, "on": True, "name": "é", "words": ["a", ""]}
    nd.save(tmp_path / "x.gguf", tensors, metadata=metadata)
    reader = gguf.GGUFReader(tmp_path / "x.gguf")
    assert {key: reader.fields[key].contents() for key in metadata} == metadata
    types = [reader.fields[key].types[0].name for key in metadata]
    assert types == ["UINT32", "INT64", "FLOAT32", "BOOL", "STRING", "ARRAY"]
    expected = [gguf.quantize(values, Type.Q8_0), gguf.quantize(values, Type.Q4_0), values.T]
    for tensor, array in zip(reader.tensors, expected, strict=True):
        np.testing.assert_array_equal(tensor.data, array, strict=True)


def test_the_formats_that_ndview_cannot_hold_have_its_names_and_sizes(tmp_path):
    kinds = [kind for kind in Type if gguf.GGML_QUANT_SIZES[kind][0] > 1 and kind <= Type.Q1_0]
    kinds.remove(Type.Q8_1)  # for activations only; the package and llama.cpp differ on its size
    writer = gguf.GGUFWriter(tmp_path / "x.gguf", "llama")
    sizes = {kind: gguf.quant_shape_to_byte_shape((256,), kind)[0] for kind in kinds}
    for kind, size in sizes.items():
        writer.add_tensor(kind.name.lower(), np.zeros(size, np.uint8), raw_dtype=kind)
    finish(writer)
    members = read_members("load", str(tmp_path / "x.gguf"), mmap=True)
    assert [(x.format, x.shape, x.nbytes) for x in members.values()] == [
        (kind.name.lower(), (256,), size) for kind, size in sizes.items()
    ]
