"""What a run has read and done so far, for the rules that read it.

values     a value's texts, and the names of their sources
sources    where a value was read
earlier    the latest call that agrees with this one
replies    what models wrote, which a later input may repeat
history    sources, earlier calls and the tools called, for one piece of work
recorded   the same from a trail's records
series     what other processes have added to the work
runs       which runs share a history, and whose inputs are trusted
fields     which keys in a source's name can be sealed
lookups    what one decision asked, to seal and to explain
"""

from sealtrail.gate.history.history import History
from sealtrail.gate.history.runs import RunHistory, add_inputs, expect_reply, history_of, join

__all__ = ["History", "RunHistory", "add_inputs", "expect_reply", "history_of", "join"]
