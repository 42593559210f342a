"""What a node declares about itself, so that the engine never has to guess."""

from typing import NamedTuple


class Traits(NamedTuple):
    """Each default is the safe answer: a node that declares nothing is slower, and never wrong."""

    # The same input always gives the same output, in the same order. A restore may then read it
    # again and skip what was delivered.
    repeatable: bool = False
    # It would be `repeatable`, but for the elements that it drops when they fail. A state lists
    # those as holes, so a restore may read it again all the same.
    drops_failures: bool = False
    # Each shard of the input may go through a copy of its own. Otherwise every shard runs the
    # stage on all of the input, and keeps its part of the output.
    shardable: bool = False
    # Output number i is made from input number i.
    keeps_places: bool = False
    # With `keeps_places`: nobody can tell if an element is never made, so `skip` and `shard` may
    # act upstream of it. A user's function can tell, since it may count or end the data.
    skippable: bool = False
    # Its output consists of elements of its input, unchanged.
    keeps_elements: bool = False
    # With `keeps_elements`: a function decides which ones.
    filters: bool = False
    # Its order is random: drawn from its `seed`, or in each process anew if it has none.
    permutes: bool = False
    # It keeps, drops or pairs elements by counting them, so their places must hold at a restore.
    goes_by_place: bool = False
    # It needs one or more elements of input for each of output, so a source may make as many at
    # once as its consumer has asked for.
    passes_demand: bool = False
    # How much input it has read by each of its outputs may differ between runs.
    reads_unevenly: bool = False
    # A restore goes straight to its place in the input, and reads nothing again.
    seeks: bool = False
    # Its state is that of its input, unchanged. So it seeks, and it may follow `data_parallel`.
    stateless: bool = False

    # It passes barriers on, having finished or saved what it holds. Any other stage is refused
    # after an acknowledged source.
    passes_barriers: bool = False
    # At a barrier its state has more than that of its input, such as a count, which a checkpoint
    # keeps. That state is a dict with the input's under "input", unless the stage is `stateless`.
    keeps_state: bool = False
    may_forget: bool = (
        False  # with `keeps_state`: no element is lost if that starts anew in each run
    )
    keeps_keys: bool = False  # it stores its own state, with an entry for each key
    aligns_barriers: bool = False  # it waits for a checkpoint's barrier from each of its inputs
    stacks: bool = False  # row number i of each element is the ith input that went into it
    # It takes from its inputs in a fixed pattern. So in a drain, those that can be read again go on
    # until the others have given all that they had accepted.
    lockstep: bool = False
    # Excluded records are taken out of the input of these two.
    joins: bool = False  # it makes one element of several
    ends_partition: bool = False
    cuts: bool = False  # it may give an element in parts, and a restore skips those by count
    has_records: bool = False  # a source, a reader or a loader: `Node.one_record` reads one again
    opens_datasets: bool = False  # each element of its input becomes an inner dataset
    repeats_input: bool = False  # it reads its input several times over
    stores_pass: bool = False  # it keeps the first pass of its input, and gives it again

    # Of sources alone:
    rereadable: bool = False  # its elements are still there after they were read
    shared: bool = False  # other readers may take elements from it, as from a queue
    waits: bool = False  # its next element may be long in coming, so none may be held back for it
    acknowledged: bool = False  # it is told what the consumer has finished
    rebalances: bool = False  # its partitions move between the consumers of a group
    awaited: bool = False  # whoever sent an element waits until it is finished


REPEATABLE = Traits(repeatable=True)
REREADABLE = Traits(repeatable=True, rereadable=True)
SHARDABLE = Traits(repeatable=True, shardable=True)
MAPS = SHARDABLE._replace(keeps_places=True, passes_demand=True, passes_barriers=True)
PASSES_THROUGH = MAPS._replace(keeps_elements=True)
SELECTS = Traits(repeatable=True, keeps_elements=True, passes_demand=True, passes_barriers=True)
