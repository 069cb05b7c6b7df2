"""Takes a task or a tool through the gate, and records how its body ended."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from crewai import CrewOutput, TaskOutput
from crewai.lite_agent_output import LiteAgentOutput

from sealtrail.crewai.scope import Scope
from sealtrail.gate.passage import Passage


def answer_in(result: Any) -> Any:
    """CrewAI's output objects hold the whole conversation, which is stored only on request."""
    return result.raw if isinstance(result, (CrewOutput, TaskOutput, LiteAgentOutput)) else result


@contextmanager
def attempted(passage: Passage, inside: Scope) -> Iterator[None]:
    """Around the body. An error is recorded here; a result, with `record_result`."""
    try:
        with passage.running(), inside.entered():
            yield
    except BaseException as error:
        passage.fail(error)
        raise


def record_result(passage: Passage, result: Any) -> None:
    answer = answer_in(result)
    passage.finish(answer, replayable=answer is result)
