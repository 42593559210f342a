from pathlib import Path

import fsspec
import numpy as np
import pytest

from aiodata._formats.io.paths import match_files, shard_paths
from aiodata.errors import InvalidArgumentError

NAMES = [
    "b.txt",
    "a.txt",
    "[a].txt",
    "in/deep/c.txt",
    "db/data.mdb",
    "s-00000-of-00002",
    "s-00001-of-00002",
]


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in NAMES:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (Path("a.txt"), ["a.txt"]),
        ("?.txt", ["a.txt", "b.txt"]),
        ("[a].txt", ["[a].txt"]),
        ("**/c.txt", ["in/deep/c.txt"]),
        ("in/**", ["in/deep/c.txt"]),
        ("db", ["db"]),
        ("d*", ["db"]),
        ("s@2", ["s-00000-of-00002", "s-00001-of-00002"]),
        ("a.txt@1", ["a.txt"]),
        (["b.txt", Path("?.txt")], ["b.txt", "a.txt", "b.txt"]),
        (np.array([b"b.txt", b"a.txt"]), ["b.txt", "a.txt"]),
        ({"b.txt", "a.txt"}, ["a.txt", "b.txt"]),
    ],
)
def test_local(files, expected):
    assert match_files(files) == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("*.csv", r"no file matches '\*.csv'"),
        (["a.txt", "absent"], "no file matches 'absent'"),
        ("s@3", "s-00000-of-00003 is missing"),
        ("s@0", "no file matches 's@0'"),
        ("in", r"is a folder.*in/\*"),
        ([], "empty"),
        (7, "files must be"),
        ("memory://absent/*", r"no file matches 'memory://absent/\*'"),
    ],
)
def test_no_match(files, message):
    with pytest.raises(InvalidArgumentError, match=message):
        match_files(files)


@pytest.mark.parametrize(
    "url",
    ["memory://absent/a", "http://127.0.0.1:1/a?x=[1]&y=*", "http://[::1]:1/a", "unknown://a"],
)
def test_url_without_a_glob_is_not_looked_up(url):
    assert match_files(url) == [url]


def test_url_globs_and_shards(tmp_path):
    memory = fsspec.filesystem("memory")
    memory.pipe({"globbed/b": b"", "globbed/a": b"", "globbed/in/c": b""})
    try:
        assert match_files("memory://globbed/*") == ["memory://globbed/a", "memory://globbed/b"]
    finally:
        memory.rm("globbed", recursive=True)
    assert match_files(f"file://{tmp_path}/in/**") == [f"file://{tmp_path}/in/deep/c.txt"]
    assert match_files("memory://s@2") == shard_paths("memory://s", 2)


def test_shard_paths():
    assert shard_paths(Path("a.gz"), 1) == ["a.gz"]
    assert shard_paths("a.gz", 2) == ["a.gz-00000-of-00002", "a.gz-00001-of-00002"]
    with pytest.raises(InvalidArgumentError, match="num_shards"):
        shard_paths("a", 0)
