"""How format 2 dealt files, for the epochs that began in one of its states.

The files lay end to end, and each partition had one stretch of their bytes.
"""

import os
import zlib
from itertools import accumulate

from aiodata._formats.cuts import way_to_cut
from aiodata._formats.cuts_format_2 import Part
from aiodata._operators.sources.corpus import Corpus, Dealt, FileBlock


def deal(corpus: Corpus, paths: list[str], total: int) -> Dealt:
    known, files = corpus.look_up(paths), list(map(corpus.file_at, paths))
    sizes = [
        facts.size if facts.has_ranges or _is_pipe(path) else None
        for path, facts in zip(paths, known, strict=True)
    ]
    checksum = zlib.crc32(repr(sizes).encode())
    ways = {way_to_cut(corpus.format, file, with_keys=False) for file in files}
    if None in sizes or None in ways or (corpus.with_keys and ways != {"sections"}):
        whole: list[FileBlock] = [(path, None) for path in paths]
        shares = [whole[number::total] for number in range(total)]
    else:
        shares = _stretches(paths, [facts.size for facts in known], total)
    return Dealt(shares, checksum, weight=len(paths) + total)


def _stretches(paths: list[str], sizes: list[int], total: int) -> list[list[FileBlock]]:
    starts = list(accumulate(sizes, initial=0))
    bounds = [starts[-1] * number // total for number in range(total + 1)]
    shares: list[list[FileBlock]] = [[] for _ in range(total)]
    number = 0
    for place, (path, start, size) in enumerate(zip(paths, starts, sizes, strict=False)):
        if not size:  # a pipe, say, has records
            shares[place % total].append((path, None))
        while size:
            low, high = bounds[number] - start, bounds[number + 1] - start
            part = Part(max(0, low), min(size, high), size, starts[-1] // total)
            if part.start < part.stop:
                shares[number].append((path, None if part.stop - part.start == size else part))
            if high >= size:
                break
            number += 1
    return shares


def _is_pipe(path: str) -> bool:
    return os.path.exists(path) and not os.path.isdir(path)
