"""The job of docs/training.md, on remote Parquet that is larger than its disk cache."""

import numpy as np
import pytest

import aiodata as ad
from tests.io.test_disk_cache import server  # noqa: F401
from tests.kit import through_json

pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

CORPORA = {"web": range(1, 401), "code": range(1001, 1201), "math": range(2001, 2101)}
CACHE_BYTES = 2 << 20


def tokenize(document):
    return 100 * document["id"] + np.arange(1 + document["id"] % 23)


@pytest.mark.slow
def test_stop_on_four_ranks_exclude_a_step_add_a_corpus_and_go_on_with_two(server, tmp_path):  # noqa: F811
    rng = np.random.default_rng(0)
    for name, ids in CORPORA.items():
        for part in range(2):
            rows = [{"id": n, "text": rng.bytes(10_000)} for n in ids[part::2]]
            file = pa.BufferOutputStream()
            parquet.write_table(pa.Table.from_pylist(rows), file, row_group_size=10)
            server.files[f"/{name}/{part}.parquet"] = file.getvalue().to_pybytes()
    assert sum(map(len, server.files.values())) > 3 * CACHE_BYTES
    cache = ad.DiskCache(tmp_path, CACHE_BYTES)

    def corpus(name):
        urls = [f"{server.url}/{name}/{part}.parquet" for part in range(2)]
        return ad.read_parquet(urls, shuffle=True, seed=0, disk_cache=cache).shuffle(20, seed=0)

    def batches(world_size, rank, weights):
        mix = ad.Dataset.sample_from_datasets({n: corpus(n) for n in weights}, weights, seed=0)
        rows = mix.map(tokenize).pack(32).data_parallel(world_size, rank, num_partitions=4)
        return rows.batch(4 // world_size)

    def train(world_size, weights, steps, **options):
        """The tokens, the records of the last step, and the state."""
        tokens, records, states = [], [], []
        for rank in range(world_size):
            with batches(world_size, rank, weights).open(**options) as stream:
                for _, batch in zip(range(steps), stream, strict=False):
                    tokens += batch["input_ids"][batch["segment_ids"] > 0].tolist()
                records += stream.records() if options.get("trace") else []
                states.append(stream.state())
        return tokens, *through_json([records, ad.merge_states(states)])

    old, new = {"web": 2, "code": 1}, {"web": 2, "code": 1, "math": 1}
    before, _, saved = train(4, old, 10)
    spike, records, _ = train(4, old, 1, state=saved, trace=True)
    bad = {batches(1, 0, old).look_up(record)["id"] for record in records}
    assert bad == {token // 100 for token in spike}

    after, _, saved = train(2, new, 5, state=saved, exclude=records, allow=["sources"])
    rest, _, saved = train(2, new, 1000, state=saved)
    assert saved["exact"]
    others = [n for ids in CORPORA.values() for n in ids if n not in bad]
    trained = [token for token in before if token // 100 not in bad] + after + rest
    assert sorted(trained) == [token for n in others for token in tokenize({"id": n})]
    stored = sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file())
    assert CACHE_BYTES / 2 < stored <= CACHE_BYTES
