from pathlib import Path

import fsspec
import numpy as np
import pytest

from aiodata._io.paths import match_files, shard_paths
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
        ("s-{00000..00002}-of-00002", "no file matches 's-00002-of-00002'"),
        ("{0..99999999999}", "the limit is 1,000,000"),
        ("{0..9999}{0..9999}", "the limit is 1,000,000"),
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
def test_a_missing_url_is_left_for_the_reader_to_report(url):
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


@pytest.fixture(params=["", "file://", "memory://"])
def filled(request, tmp_path):
    """Makes empty files, and gives a function from a pattern to the names that it matches."""
    root = f"{request.param}{tmp_path}/root"
    filesystem, path = fsspec.core.url_to_fs(root)

    def fill(*names):
        for name in names:
            filesystem.makedirs(f"{path}/{name}".rpartition("/")[0], exist_ok=True)
            filesystem.touch(f"{path}/{name}")
        return lambda tail: [found.removeprefix(f"{root}/") for found in match_files(root + tail)]

    yield fill
    filesystem.rm(path, recursive=True)


@pytest.mark.parametrize("slash", ["", "/"])
def test_a_folder_gives_its_data_files(filled, slash):
    data = ["_day=1/part-0", "a", "in/deep/b"]
    others = ["_SUCCESS", ".a.crc", "a.crc", "_temporary/0/c", ".git/d", "in/_log", "in_$folder$"]
    match = filled(*others, *data)
    assert match(slash) == data
    assert match("/_temporary") == ["_temporary/0/c"]


@pytest.mark.parametrize("extra", ["_SUCCESS", "_committed_71", "_temporary/0/b"])
def test_a_glob_leaves_out_a_writers_own_files(filled, extra):
    match = filled(extra, "_DSC1.jpg", "a")
    assert match("/**") == ["_DSC1.jpg", "a"]
    assert match("/*.jpg") == ["_DSC1.jpg"]
    assert match(f"/{extra}*") == [extra]


def test_a_folder_with_no_data_files(filled):
    with pytest.raises(InvalidArgumentError, match="has no data files"):
        filled("_SUCCESS")("")


def test_a_glob_matches_hidden_names_only_with_a_dot(filled):
    match = filled("a", ".b", ".in/c", "in/d")
    assert (match("/*"), match("/**"), match("/.*")) == (["a"], ["a", "in/d"], [".b"])
    assert match("/.in/*") == [".in/c"]


def test_a_name_that_exists_is_no_pattern(filled):
    names = ["a[1]", "b{1..2}", "c@2", "set [v2]/d"]
    match = filled("a1", "b1", "b2", "set v/e", *names)
    assert [match(f"/{name}") for name in names] == [[name] for name in names]
    assert match("/set [v2]") == match("/set [v2]/*") == ["set [v2]/d"]


def test_braces_and_shards(filled):
    match = filled("08", "09", "10", "9", "x/a", "y/a", "one")
    assert match("/{08..10}") == ["08", "09", "10"]
    assert match("/{10..9}") == ["10", "9"]
    assert match("/{y,x}") == match("/{y,x}/*") == ["y/a", "x/a"]
    assert match("/one@1") == ["one"]


def test_a_query_is_no_pattern():
    url = "http://127.0.0.1:1/{}?ids={{1,2}}&user=a@2"
    assert match_files(url.format("{0..1}")) == [url.format(0), url.format(1)]


def test_a_long_list_of_urls_costs_no_request_for_each(monkeypatch):
    asked = []
    monkeypatch.setattr(fsspec.get_filesystem_class("memory"), "info", asked.append)
    assert len(match_files("memory://many/{000..999}.tar")) == 1000
    assert len(asked) == 1
