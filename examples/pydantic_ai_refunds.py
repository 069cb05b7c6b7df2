"""A Pydantic AI refund agent behind the gate. It needs no network and no API key.

    python examples/pydantic_ai_refunds.py
    sealtrail show refunds.db

The model asks for three refunds at once. One runs, one is denied, and a supervisor lowers the
third.
"""

import os

from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from sealtrail import Trail
from sealtrail.gate import Answer
from sealtrail.policy import Policy
from sealtrail.pydantic_ai import instrument

POLICY = """
@id("work")
permit (principal, action, resource);

@id("big-refund") @approve @reason("Refunds over 100 need a person")
permit (principal, action, resource == Tool::"refund") when { context.args.amount > 100 };

@id("huge-refund") @reason("Refunds over 1000 go through finance")
forbid (principal, action, resource == Tool::"refund") when { context.args.amount > 1000 };
"""
ORDERS = {"A-1": 19.99, "A-2": 250, "A-3": 4000}


async def refund(order: str, amount: float) -> str:
    """Refund an amount on an order."""
    print(f"PAID {amount:g} on {order}")
    return f"Refunded {amount:g} on {order}."


async def supervisor(request):
    print(f"ASKED {request.reason}: {request.args}")
    return Answer(True, by="supervisor@example.com", args={"amount": 100})


def scripted(messages, info):
    """Stands in for your model, such as "openai:gpt-4o"."""
    if len(messages) == 1:
        refunds = [{"order": order, "amount": amount} for order, amount in ORDERS.items()]
        return ModelResponse([ToolCallPart("refund", args) for args in refunds])
    for part in messages[-1].parts:
        print(f"The model read: {part.content}")
    return ModelResponse([TextPart("Two are paid.")])


def main():
    os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = "1"  # Or it asks its makers for newer releases.
    agent = Agent(FunctionModel(scripted), name="billing", tools=[refund])
    with Trail("refunds.db") as trail:
        instrument(agent, trail, Policy(POLICY), approver=supervisor)
        agent.run_sync("Refund my three orders.")
        print(f"The trail is {trail.verify().status}.")


if __name__ == "__main__":
    main()
