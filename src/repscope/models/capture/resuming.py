"""Making sure that only the same capture continues a store."""

from itertools import accumulate, islice

import numpy as np

from repscope.data.store.reader import Shards, StoredLayer
from repscope.models.capture.job import Job

_RECHECKED = 8


def reproduces(job: Job, shards: Shards) -> bool:
    """Whether the model still gives the stored rows, for a few samples from all over the store.

    Code, settings, hooks and processors all change a model's output without touching its weights.
    """
    counts = shards.samples("counts")
    stops = accumulate(counts)
    rows = {
        id_: slice(stop - count, stop)
        for id_, count, stop in zip(shards.samples("ids"), counts, stops, strict=True)
    }
    done = shards.manifest.samples_done
    if job.samples.count is None or not done:
        items = list(islice(job.feed.prepared(0), _RECHECKED))
    else:
        starts = np.unique(np.linspace(0, done - 1, _RECHECKED).astype(int)).tolist()
        items = [item for start in starts for item in islice(job.feed.prepared(start), 1)]
    items = [item for item in items if item.sample.id in rows]
    for item in items if job.pipeline.repeatable else ():
        for index, found in enumerate(job.block([item]).layers.values()):
            stored = StoredLayer(shards, index)[rows[item.sample.id], :]
            # Another machine, or another batch size, rounds differently.
            if not job.pipeline.close(found, stored, slack=10):
                return False
    return True
