import numpy as np
import pytest

import aiodata as ad
from tests.sinks.folders import write


def test_documents_become_one_run_of_tokens_across_files_and_restarts(tmp_path):
    def document(n):
        if n == stop_at:
            raise KeyError
        return np.full(n, n, np.uint16) if n < 4 else [n] * n

    stop_at, documents = 5, ad.Dataset.range(8).map(document)
    with pytest.raises(KeyError):
        write(documents, tmp_path, "npy", rows_per_file=1)
    stop_at = None
    paths = write(documents, tmp_path, "npy", rows_per_file=1)
    assert [np.load(path).tolist() for path in paths] == [[n] * n for n in range(8)]
    rows = ad.TokenFiles(tmp_path, 7)
    assert np.array_equal(rows[:], np.repeat(range(8), range(8)).reshape(4, 7))
    assert rows[3].dtype == np.uint16


@pytest.mark.parametrize("bad", [[256], [-1], [0.5], "text", {"input_ids": [1]}, [[1], [2, 3]]])
def test_what_the_dtype_cannot_hold_is_an_error(tmp_path, bad):
    with pytest.raises(ad.InvalidArgumentError, match="element 1"):
        write(ad.Dataset.from_iterable([np.ones(2, np.uint8), bad]), tmp_path, "npy")


def test_it_is_never_compressed(tmp_path):
    with pytest.raises(ad.InvalidArgumentError, match="cannot be compressed"):
        ad.FileSink(tmp_path, "npy", compression="gzip")
