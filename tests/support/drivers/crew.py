from crewai import Agent, Crew, Task
from crewai.tools import tool

from sealtrail.adapter.conformance import Driver
from sealtrail.crewai import instrument
from sealtrail.crewai.scripted import ScriptedLLM, call


def _tool(name, body):
    @tool(name)
    def act(amount: int) -> str:
        """Act on an amount."""
        return body(amount)

    return act


class CrewAI(Driver):
    name = "crewai"

    def run(self, job):
        crew, llm = self._build(job)
        crew.kickoff()
        return str(llm.requests[-1])

    async def arun(self, job):
        crew, llm = self._build(job)
        await crew.akickoff()
        return str(llm.requests[-1])

    def _build(self, job):
        turns = [[call(name, amount=amount) for name, amount in turn] for turn in job.turns]
        llm = ScriptedLLM(script=[*turns, "Done"])
        tools = [_tool(*each) for each in job.tools.items()]
        agent = Agent(role=job.agent, goal="Work", backstory="Careful", tools=tools, llm=llm)
        task = Task(name="work", description="Work", expected_output="A note", agent=agent)
        crew = Crew(agents=[agent], tasks=[task])
        return instrument(crew, job.trail, job.policy) if job.trail else crew, llm


DRIVER = CrewAI()
