"""Finding the trainer that calls, since Lightning and Transformers tell a loader too little."""

import sys
import traceback
from typing import Any


def nearest_caller(*names: str) -> tuple[str | None, dict[str, Any]]:
    """Which of these functions is the nearest on the stack, and its local variables."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_qualname in names:
            return frame.f_code.co_qualname, frame.f_locals
    return None, {}
