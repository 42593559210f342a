"""Events of `(user, time, partition)`, and the windows that plain Python makes of them."""

import math
import random
from collections import defaultdict

import aiodata as ad

WINDOWS = [ad.Tumbling(10), ad.Sliding(12, 4), ad.Sessions(5)]


def random_events(seed, count, partitions, shared_keys):
    """Each partition runs at its own pace, with some disorder and a few stragglers."""
    draw, clocks, events = random.Random(seed), [0] * partitions, []
    for _ in range(count):
        part = draw.randrange(partitions)
        clocks[part] += draw.choice([0, 1, 1, 2, 3 + 4 * part])
        user = draw.randrange(3) + (0 if shared_keys else 10 * part)
        events.append((user, clocks[part] - draw.choice([0, 0, 0, 1, 2, 4, 15]), part))
    return events


def windowed(dataset, window, on_late, max_delay=2, **options):
    """The value of a window is the sorted times of its events."""
    return dataset.reduce_by_window(
        [],
        lambda times, event: sorted([*times, event[1]]),
        window=window,
        merge=lambda earlier, later: earlier + later,
        key=lambda event: event[0],
        time=lambda event: event[1],
        on_late=on_late,
        max_delay=max_delay,
        **options,
    )


def model(events, window, max_delay=2):
    """The sorted windows, and the late events."""
    largest, late, times = defaultdict(lambda: -math.inf), [], defaultdict(list)
    for event in events:
        user, time, part = event
        largest[part] = max(largest[part], time)
        watermark = largest[part] - max_delay
        if isinstance(window, ad.Sessions):
            places = [user]
            kept = places * (time >= watermark)
        else:
            step = getattr(window, "step", window.size)
            starts = [t for t in range(time - window.size + 1, time + 1) if t % step == 0]
            places = [(user, start, start + window.size) for start in starts]
            kept = [place for place in places if place[2] > watermark]
        late += [event] * (kept != places)
        for place in kept:
            times[place].append(time)
    if not isinstance(window, ad.Sessions):
        return sorted((*place, sorted(found)) for place, found in times.items()), late
    sessions = []
    for user, found in times.items():
        for time in sorted(found):
            if not (sessions and sessions[-1][0] == user and time < sessions[-1][2]):
                sessions.append([user, time, None, []])
            sessions[-1][2:] = time + window.gap, [*sessions[-1][3], time]
    return sorted(map(tuple, sessions)), late
