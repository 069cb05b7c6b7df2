"""What agents, tasks and tools are called: as their author wrote them, holding no input."""

from __future__ import annotations

import re
from typing import Any

from crewai import Crew, Task
from crewai.agents.agent_builder.base_agent import BaseAgent
from crewai.lite_agent import LiteAgent
from crewai.tools.mcp_native_tool import MCPNativeTool
from crewai.tools.mcp_tool_wrapper import MCPToolWrapper

from sealtrail.adapter import Original
from sealtrail.crewai.patches import notes, wrap
from sealtrail.gate import Marks, mark, marks_of

MCP_TOOLS = (MCPNativeTool, MCPToolWrapper)
_UNFILLED = "_sealtrail_unfilled"
_MARKS = "sealtrail_marks"
_TOOL_MARKS = "sealtrail_tool_marks"


def role_of(agent: BaseAgent | LiteAgent) -> str:
    return (agent.role if isinstance(agent, LiteAgent) else _unfilled(agent)).strip()


def task_name(task: Task) -> str:
    return (task.name or "").strip() or " ".join(_unfilled(task).split())


def tool_name(tool: Any) -> str:
    # CrewAI puts the server's address or command line in front of an MCP tool's name.
    if isinstance(tool, MCP_TOOLS):
        return tool.original_tool_name
    return str(tool.name)


def marks_on(tool_or_task: Any) -> Marks:
    """Its own marks, and those of the function that `@tool` made it from."""
    return marks_of(tool_or_task) | marks_of(getattr(tool_or_task, "func", None))


def agents_of(crew: Crew) -> list[BaseAgent]:
    listed = [*crew.agents, *(task.agent for task in crew.tasks), crew.manager_agent]
    return list({id(agent): agent for agent in listed if agent is not None}.values())


def tools_of(crew: Crew) -> list[Any]:
    """The tools known before a kickoff. MCP, memory and delegation tools are added later."""
    return tools_held_by(*_tool_owners(crew))


def tools_held_by(*agents_and_tasks: Any) -> list[Any]:
    return [tool for owner in agents_and_tasks for tool in getattr(owner, "tools", None) or ()]


def _tool_owners(crew: Crew) -> list[BaseAgent | Task]:
    return [*agents_of(crew), *crew.tasks]


def _unfilled(source: BaseAgent | Task) -> str:
    """A role or a description before the kickoff's inputs were filled in."""
    if inherited := notes(source).get(_UNFILLED) or saved(source).get(_UNFILLED):
        template, filled = inherited
        if _own_text(source) == filled:  # Not edited since it was copied or saved.
            return str(template)
    return _own_text(source)


def _own_text(source: BaseAgent | Task) -> str:
    if isinstance(source, Task):
        return source._original_description or source.description
    return source._original_role or source.role


def _keep_name(source: BaseAgent | Task, copy: BaseAgent | Task) -> None:
    notes(copy)[_UNFILLED] = (_unfilled(source), _own_text(copy))


@wrap(BaseAgent, "copy")
@wrap(Task, "copy")
def _copy(original: Original, source: BaseAgent | Task, /, *args: Any, **kwargs: Any) -> Any:
    """A copy made after a kickoff has only the filled-in text."""
    copy = original(source, *args, **kwargs)
    _keep_name(source, copy)
    return copy


def saved(model: Crew | BaseAgent | Task) -> dict[str, Any]:
    """The one place for a library's own data that CrewAI writes to a checkpoint."""
    return model.security_config.fingerprint.metadata


def save_names_and_marks(crew: Crew) -> None:
    """Left to itself, a checkpoint holds roles as they were filled in, and no marks."""
    for owner in _tool_owners(crew):
        if isinstance(owner, BaseAgent) and _unfilled(owner) != owner.role:
            saved(owner)[_UNFILLED] = [_unfilled(owner), owner.role]
        if any(marks := marks_of(owner)):
            saved(owner)[_MARKS] = list(marks)
        if marked := [tool for tool in owner.tools or () if any(marks_on(tool))]:
            saved(owner)[_TOOL_MARKS] = {tool_name(tool): list(marks_on(tool)) for tool in marked}


def restore_saved_marks(crew: Crew) -> None:
    for owner in _tool_owners(crew):
        by_tool = saved(owner).get(_TOOL_MARKS, {})
        for each, marks in (
            (owner, saved(owner).get(_MARKS)),
            *((tool, by_tool.get(tool_name(tool))) for tool in owner.tools or ()),
        ):
            if marks and not any(marks_on(each)):
                mark(each, *marks)


def restore_names_and_marks(crew: Crew, restored: Crew) -> None:
    """The checkpoint may be older than the crew's marks, or than its being instrumented."""
    for agent, copy in zip(agents_of(crew), agents_of(restored), strict=False):
        if _could_fill(role_of(agent), role_of(copy)):
            _keep_name(agent, copy)
    for name_of, ours, theirs in (
        (task_name, crew.tasks, restored.tasks),
        (tool_name, tools_of(crew), tools_of(restored)),
    ):
        marks = {name_of(each): marks_on(each) for each in ours}
        for each in theirs:
            if any(found := marks.get(name_of(each), Marks())):
                mark(each, *found)


def _could_fill(template: str, text: str) -> bool:
    """Whether `text` looks like `template` with its {fields} filled in."""
    head, *rest = re.split(r"\{[\w-]+\}", template)
    return bool(rest) and text.startswith(head) and text.endswith(rest[-1])
