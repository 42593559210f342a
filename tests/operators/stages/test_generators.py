import copy
import pickle
import random
from contextlib import nullcontext

import numpy as np
import pytest

from aiodata._operators.stages.generators import generator
from tests.kernel.oracle import plain_code


def uses(rng):
    """Its draws, and those of all that can be made from it."""
    sequence = rng.bit_generator.seed_seq
    made = [*rng.spawn(2), *rng.spawn(1), copy.deepcopy(rng), pickle.loads(pickle.dumps(rng))]
    made += [np.random.default_rng(s) for s in (sequence, *copy.copy(sequence).spawn(1))]
    made += [np.random.Generator(kind(sequence)) for kind in (np.random.MT19937, np.random.Philox)]
    return sequence.entropy, sequence.state, [each.random() for each in (rng, *made)]


@pytest.mark.parametrize("code", [nullcontext, plain_code])
@pytest.mark.parametrize("seed", [0, 1, 2**32 - 1, 2**32, 2**63, 2**64 - 1])
def test_a_generator_does_all_that_numpys_does(code, seed):
    with code():
        assert uses(generator(seed)) == uses(np.random.default_rng(seed))


def test_seeds_of_every_length_give_numpys_state():
    rng = random.Random(0)
    for seed in [rng.getrandbits(bits) for bits in range(65) for _ in range(20)]:
        assert generator(seed).bit_generator.state == np.random.PCG64(seed).state
