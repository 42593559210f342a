"""The rows of `pack`, as the causal models of Transformers take them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

IGNORED = -100  # the label that adds nothing to the loss


def is_packed(element: Any) -> bool:
    return isinstance(element, Mapping) and {"input_ids", "segment_ids", "positions"} <= {*element}


def has_causal_model(trainer: Any) -> bool:
    """Whether its model can tell documents apart by `position_ids`."""
    trainer._set_signature_columns_if_needed()
    is_causal = getattr(trainer.model, "can_generate", lambda: True)()
    return bool(is_causal and "position_ids" in trainer._signature_columns)


def with_boundaries(rows: Mapping[str, Any]) -> dict[str, Any]:
    """One row or a batch, with `position_ids` and `labels`. Padding counts as a document."""
    segments = np.asarray(rows["segment_ids"])
    starts = np.diff(segments, prepend=-1) != 0
    places = np.arange(segments.shape[-1], dtype=np.int64)
    # The model shifts the labels. So a document's first would be predicted from the one before.
    labels = np.asarray(rows.get("labels", rows["input_ids"]), np.int64)
    dropped = ("segment_ids", "positions", "attention_mask")  # with a mask, models see no packing
    return {
        **{key: value for key, value in rows.items() if key not in dropped},
        "input_ids": np.asarray(rows["input_ids"], np.int64),
        "position_ids": places - np.maximum.accumulate(places * starts, axis=-1),
        "labels": np.where(starts | (segments == 0), IGNORED, labels),
    }
