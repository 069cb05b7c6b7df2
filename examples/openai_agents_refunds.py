"""Two agents of the OpenAI Agents SDK behind the gate. It needs no network and no API key.

    python examples/openai_agents_refunds.py
    sealtrail show refunds.db

Triage hands the work to billing, which asks for three refunds at once. One runs, one is denied,
and a supervisor lowers the third.
"""

import json

from agents import Agent, Model, ModelResponse, Runner, Usage, function_tool, set_tracing_disabled
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage

from sealtrail import Trail
from sealtrail.gate import Answer
from sealtrail.openai_agents import instrument
from sealtrail.policy import Policy

POLICY = """
@id("work")
permit (principal, action, resource);

@id("big-refund") @approve @reason("Refunds over 100 need a person")
permit (principal, action, resource == Tool::"refund") when { context.args.amount > 100 };

@id("huge-refund") @reason("Refunds over 1000 go through finance")
forbid (principal, action, resource == Tool::"refund") when { context.args.amount > 1000 };
"""
ORDERS = {"A-1": 19.99, "A-2": 250, "A-3": 4000}


@function_tool
async def refund(order: str, amount: float) -> str:
    """Refund an amount on an order."""
    print(f"PAID {amount:g} on {order}")
    return f"Refunded {amount:g} on {order}."


async def supervisor(request):
    print(f"ASKED {request.reason}: {request.args}")
    return Answer(True, by="supervisor@example.com", args={"amount": 100})


class Scripted(Model):
    """Stands in for yours, such as model="gpt-4o". It makes its calls, and then answers."""

    def __init__(self, tool, *calls):
        asked = [
            ResponseFunctionToolCall(
                type="function_call", call_id=f"{tool}-{at}", name=tool, arguments=json.dumps(args)
            )
            for at, args in enumerate(calls)
        ]
        text = {"type": "output_text", "text": "Two are paid.", "annotations": []}
        answer = ResponseOutputMessage(
            type="message", id="answer", role="assistant", status="completed", content=[text]
        )
        self.turns = [asked, [answer]]

    async def get_response(self, *args, **options):
        return ModelResponse(output=self.turns.pop(0), usage=Usage(), response_id=None)

    def stream_response(self, *args, **options):
        raise NotImplementedError


def main():
    set_tracing_disabled(True)  # Or the SDK sends its own traces to OpenAI.
    refunds = [{"order": order, "amount": amount} for order, amount in ORDERS.items()]
    billing = Agent("billing", tools=[refund], model=Scripted("refund", *refunds))
    triage = Agent("triage", handoffs=[billing], model=Scripted("transfer_to_billing", {}))
    with Trail("refunds.db") as trail:
        instrument(triage, trail, Policy(POLICY), approver=supervisor)
        for item in Runner.run_sync(triage, "Refund my three orders.").new_items:
            if item.type == "tool_call_output_item":
                print(f"The model read: {item.output}")
        print(f"The trail is {trail.verify().status}.")


if __name__ == "__main__":
    main()
