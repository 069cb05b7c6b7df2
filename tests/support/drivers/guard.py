import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import copy_context

from sealtrail import Denied, Gate
from sealtrail.adapter.conformance import Driver


class Guard(Driver):
    name = "guard"

    def run(self, job):
        gate = Gate(job.trail, job.policy)

        def call(name, amount):
            def tool(amount: int):
                return job.tools[name](amount)

            try:
                return gate.guard(tool, actor=job.agent, name=name)(amount)
            except (Denied, ZeroDivisionError) as error:
                if getattr(error, "halt", False):
                    raise
                return str(error)

        told = []
        with gate.trail.run() if gate.trail else nullcontext(), ThreadPoolExecutor(8) as pool:
            for turn in job.turns:
                calls = [pool.submit(copy_context().run, call, *each) for each in turn]
                told += [each.result() for each in calls]
        return "\n".join(told)

    async def arun(self, job):
        gate = Gate(job.trail, job.policy)

        async def call(name, amount):
            async def tool(amount: int):
                return job.tools[name](amount)

            return await gate.guard(tool, actor=job.agent, name=name)(amount)

        return str([await asyncio.gather(*(call(*each) for each in turn)) for turn in job.turns])


DRIVER = Guard()
