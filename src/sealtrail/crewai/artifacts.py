"""Lists the files that a run has really written in its manifest."""

from __future__ import annotations

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import crewai.task
from crewai import Task

from sealtrail.adapter import Context, FrameworkRun, Original, current_context, record
from sealtrail.crewai.events import on_event
from sealtrail.crewai.patches import wrap


def _with_manifest(context: Context | None) -> list[FrameworkRun]:
    runs = context.governed_runs if context else ()
    return [run for run in runs if isinstance(run, FrameworkRun) and run.options.manifest]


@wrap(Task, "_save_file")
def _output_file(original: Original, task: Task, /, *args: Any, **kwargs: Any) -> None:
    original(task, *args, **kwargs)
    for run in _with_manifest(current_context()):
        run.files.append(Path(task.output_file or "").expanduser().absolute())


@on_event("artifact_created")
def _artifact(context: Context, event: Any) -> None:
    """A store may be remote, or outside the project. Then only the record says where it went."""
    fields = "identifier", "version", "title", "content_type", "size", "url"
    record(context, "artifact", {name: getattr(event, name) for name in fields})
    if (url := urlsplit(event.url)).scheme == "file":
        path = Path(url2pathname(url.path))
        for run in _with_manifest(context):
            if run.options.manifest and path.is_relative_to(run.options.manifest.root.resolve()):
                run.files.append(path)


if hasattr(crewai.task, "save_output_artifact"):

    @wrap(crewai.task, "save_output_artifact")
    def _name_artifact(original: Original, /, *args: Any, **options: Any) -> Any:
        """CrewAI names the file after an unnamed task's description. A manifest would keep that."""
        context = current_context()
        if context and _with_manifest(context) and (task := context.frames[-1].task):
            options["name"] = task.label or options["name"]
        return original(*args, **options)
