"""A model call: judged before its request is sent, and charged when its reply comes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import partial
from time import perf_counter_ns
from typing import Any

from sealtrail.adapter.recording import drafts_for
from sealtrail.errors import Denied
from sealtrail.gate.admission import aadmit, admit
from sealtrail.gate.base import BaseGate
from sealtrail.gate.call import Call
from sealtrail.gate.checks import GateCheck
from sealtrail.gate.context import Context
from sealtrail.gate.decide import is_per_run
from sealtrail.gate.decision import Changes, Charge
from sealtrail.gate.history import expect_reply
from sealtrail.gate.permit import Permit
from sealtrail.gate.prices import Tokens, cost_of
from sealtrail.gate.steps import in_thread
from sealtrail.trail import Draft, Transaction
from sealtrail.trail.run import error_content


def admit_model(context: Context, name: str | None, *, provider: str | None = None) -> ModelCall:
    """Pass the gates of `context`. Raises `Denied`, and then no request may be sent."""
    return ModelCall(admit(_call(context, name, provider), context))


async def aadmit_model(
    context: Context, name: str | None, *, provider: str | None = None
) -> ModelCall:
    return ModelCall(await aadmit(_call(context, name, provider), context))


def _call(context: Context, name: str | None, provider: str | None) -> Call:
    actor = context.actor or "agent"
    return Call("model", actor, name or "unknown", provider=provider, start=False)


class ModelCall:
    """Call `finish` or `fail`. Only the first such call counts."""

    def __init__(self, permit: Permit) -> None:
        self._context, self._call = permit.context, permit.call
        self._budgets = [check for check in permit.checks if any(map(_of, _charges(check)))]
        self._replied = expect_reply(permit.context)
        self._began = perf_counter_ns()
        self.open = True

    def finish(
        self,
        tokens: Tokens | None,
        *,
        content: object = None,
        prompt: Callable[[], object] | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> None:
        """Record the call, and charge its budgets. `prompt` has `messages` and `response`.

        `tokens` is None if the provider reported none. Under a budget, that halts the run.
        """
        if self.open:
            tokens = _credible(tokens)
            self._end(tokens, content, prompt, meta or {})
            if tokens is None and any(not check.shadow for check in self._budgets):
                reason = (
                    f"{self._call.name} did not report its tokens, so its budget cannot be kept"
                )
                if not self._context.fail_closed(denial := Denied(f"{reason}.", halt=True)):
                    raise denial

    def fail(self, error: BaseException, tokens: Tokens | None = None) -> None:
        if self.open:
            self._end(_credible(tokens), error_content(error), None, {"failed": True})

    async def aend(self, end: Callable[..., None], *args: Any, **options: Any) -> None:
        """Call `finish` or `fail`, off the event loop if it will wait for the disk."""
        if self._budgets:
            await in_thread(partial(end, *args, **options))
        else:
            end(*args, **options)

    def _end(
        self,
        tokens: Tokens | None,
        content: object,
        prompt: Callable[[], object] | None,
        more: Mapping[str, Any],
    ) -> None:
        self.open, call = False, self._call
        self._replied(prompt)
        meta = {"duration_us": (perf_counter_ns() - self._began) // 1000, **more}
        if call.provider:
            meta["provider"] = call.provider
        if tokens:
            meta["input_tokens"], meta["output_tokens"] = tokens.input, tokens.output
            if tokens.cache_read:
                meta["cache_read_tokens"] = tokens.cache_read
            if tokens.cache_write:
                meta["cache_write_tokens"] = tokens.cache_write

        def priced(gate: BaseGate) -> dict[str, Any]:
            cost = self._cost(gate, tokens)
            return meta if cost is None else {**meta, "cost_micro_usd": math.ceil(cost * 10**6)}

        charged = {check.gate.trail_id for check in self._budgets}
        with self._context.recording():
            found = drafts_for(
                self._context, "model.call", content, call.name, priced, prompt, charged
            )
            for gate, draft in found:
                if tokens and gate.trail_id in charged:
                    gate.log.transact(partial(self._charge, gate, tokens, draft))
                else:
                    gate.log.queue(draft)

    def _cost(self, gate: BaseGate, tokens: Tokens | None) -> Decimal | None:
        call = self._call
        return cost_of(gate.prices, call.name, call.provider, tokens) if tokens else None

    def _charge(self, gate: BaseGate, tokens: Tokens, draft: Draft, tx: Transaction) -> None:
        paid: set[object] = set()
        for check in self._budgets:
            if check.gate.trail_id == gate.trail_id:
                spent = {
                    "tokens": tokens.input + tokens.output,
                    "cost": self._cost(check.gate, tokens),
                }
                has_ended = check.call.run is not None and check.call.run.has_ended
                due = [
                    charge._replace(amount=Decimal(spent[of] or 0))
                    for charge in _charges(check)
                    if (of := _of(charge)) and not (has_ended and is_per_run(charge.rule))
                ]
                check.state, check.now = tx.state, tx.now
                check.apply(tx, Changes(tuple(due)), paid)
        tx.append(draft)


def _credible(tokens: Tokens | None) -> Tokens | None:
    """Some servers send -1 for a count that they lack. It must not refill a budget."""
    return tokens if tokens and min(tokens) >= 0 else None


def _charges(check: GateCheck) -> tuple[Charge, ...]:
    return check.changes.charges if check.decision.outcome != "deny" else ()


def _of(charge: Charge) -> str | None:
    return charge.rule.limit.of if charge.rule.limit else None
