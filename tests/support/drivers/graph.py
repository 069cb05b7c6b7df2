from langchain_core.tools import tool

from sealtrail.adapter.conformance import Driver
from sealtrail.langgraph import instrument
from support.graphs import ASK, replies, tool_loop


def _tool(name, body):
    @tool(name)
    def act(amount: int) -> str:
        """Act on an amount."""
        return body(amount)

    return act


class LangGraph(Driver):
    name = "langgraph"

    def run(self, job):
        return str(replies(self._build(job).invoke(ASK)))

    async def arun(self, job):
        return str(replies(await self._build(job).ainvoke(ASK)))

    def _build(self, job):
        turns = [[(name, {"amount": amount}) for name, amount in turn] for turn in job.turns]
        tools = [_tool(*each) for each in job.tools.items()]
        graph = tool_loop(tools, *turns, name=job.agent, handle_tool_errors=True)
        return instrument(graph, job.trail, job.policy) if job.trail else graph


DRIVER = LangGraph()
