"""The kit that every adapter stands on. `docs/adapters.md` shows how to write one.

An adapter says what its framework is about to do, and applies the answer. It holds no rules.
"""

from sealtrail.adapter.defaults import govern_process, options_for
from sealtrail.adapter.models import ModelCall, aadmit_model, admit_model
from sealtrail.adapter.options import AnyPolicy, Keywords, Location, Options
from sealtrail.adapter.patching import Original, Patches, Releases
from sealtrail.adapter.recording import record, record_malformed, record_pause, record_resume
from sealtrail.adapter.runs import FrameworkRun, context_for, governing, run_to_join
from sealtrail.gate import Call, Permit, Task
from sealtrail.gate.admission import aadmit, admit
from sealtrail.gate.bodies import arun, run
from sealtrail.gate.context import OUTSIDE, Context, FrameworkState, current_context
from sealtrail.gate.history import add_inputs
from sealtrail.gate.prices import Tokens
from sealtrail.gate.steps import in_thread

__all__ = [
    "OUTSIDE",
    "AnyPolicy",
    "Call",
    "Context",
    "FrameworkRun",
    "FrameworkState",
    "Keywords",
    "Location",
    "ModelCall",
    "Options",
    "Original",
    "Patches",
    "Permit",
    "Releases",
    "Task",
    "Tokens",
    "aadmit",
    "aadmit_model",
    "add_inputs",
    "admit",
    "admit_model",
    "arun",
    "context_for",
    "current_context",
    "govern_process",
    "governing",
    "in_thread",
    "options_for",
    "record",
    "record_malformed",
    "record_pause",
    "record_resume",
    "run",
    "run_to_join",
]
