"""Runs the examples of each page, in order, in one empty folder.

A block with `title="FILE"` is written to that file. A `python` block is executed. Each `$ ` line
of a `console` block must exit 0, or as its `# exits N` says. `<!-- not run: why -->` skips one.
What a line exports holds for the rest of its page.
A page that says `<!-- continues the quick start -->` runs after the README's examples.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.openai_server import openai_server

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(<!-- not run: .+ -->\n)?```(\w*)(.*)\n((?s:.*?))^```$", re.MULTILINE)
SHELL = """
def _shell(command, expected):
    import os, subprocess
    if command.startswith("export "):
        listed = subprocess.check_output(["bash", "-c", f"{command} && env -0"], text=True)
        return os.environ.update(pair.split("=", 1) for pair in listed.split("\\0") if pair)
    done = subprocess.run(["bash", "-o", "pipefail", "-c", command], stdin=subprocess.DEVNULL)
    assert done.returncode == expected, f"{command} exited {done.returncode}"
"""


def program(page):
    source = page.read_text(encoding="utf-8")
    steps = program(ROOT / "README.md") if "<!-- continues the quick start -->" in source else []
    for skipped, language, info, text in BLOCK.findall(source):
        if skipped:
            continue
        if title := re.search(r'title="(.+)"', info):
            steps.append(f"__import__('pathlib').Path({title[1]!r}).write_text({text!r}, 'utf-8')")
        elif language == "python":
            steps.append(f"exec(compile({text!r}, {page.name!r}, 'exec'))")
        elif language == "console":
            for command in re.findall(r"^\$ (.+)", text.replace("\\\n", " "), re.MULTILINE):
                code = re.search(r"# exits (\d+)", command)
                steps.append(f"_shell({command!r}, {int(code[1]) if code else 0})")
    return steps


@pytest.mark.parametrize("page", [p for p in PAGES if program(p)], ids=lambda page: page.stem)
def test_examples(page, tmp_path, request):
    if page.stem == "langgraph":
        pytest.importorskip("langgraph.graph", reason="the langgraph extra needs Python 3.11")
    if page.stem == "pydantic-ai":
        pytest.importorskip("pydantic_ai.agent", reason="the pydantic-ai extra needs Python 3.11")
    with openai_server(["Done."]) as server:
        given = {}
        if page.stem == "production":  # Any local server will do for a witness that is only named.
            given = {"TRAIL": request.getfixturevalue("url"), "WITNESS_URL": server.base_url}
        result = subprocess.run(
            [sys.executable, "-"],
            input="\n".join([SHELL, *program(page)]),
            cwd=tmp_path,
            env={
                **os.environ,
                **given,
                "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
                "OPENAI_BASE_URL": server.base_url,
                "OPENAI_API_KEY": "scripted",
            },
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", BLOCK.sub("", page.read_text(encoding="utf-8")), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
