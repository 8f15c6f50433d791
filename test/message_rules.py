"""The lengths that the comments of Matches.msg and Tracks.msg promise, on which a C++ consumer relies unchecked."""

import re
from pathlib import Path

DEFINITIONS = Path(__file__).parents[1] / "msg"


def check_lengths(message):
    kind = "Tracks" if hasattr(message, "ids") else "Matches"
    text = (DEFINITIONS / f"{kind}.msg").read_text()
    arrays = re.findall(r"^\w+\[\] (\w+) +# (2?)N\b", text, re.MULTILINE)
    assert len(arrays) == text.count("[] "), "an array's comment does not give its length"
    count, empty = len(message.confidence), set()
    if kind == "Tracks":
        empty |= set() if len(message.rays) else {"rays", "velocities"}
        empty |= set() if len(message.rays1) and message.width1 else {"rays1", "velocities1"}
        empty |= set() if message.width1 else {"found1", "points1"}
    for name, factor in arrays:
        wanted = 0 if name in empty else int(factor or 1) * count
        assert len(getattr(message, name)) == wanted, f"{kind}.{name} does not have {wanted} values"
