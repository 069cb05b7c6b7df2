"""Model calls behind the gate."""

import random
from decimal import Decimal

import pytest
from genai_prices import Usage, calc_price
from support.gating import allowed, gate_with, kinds, payer

from sealtrail import Denied, Gate
from sealtrail.adapter import Options, Tokens, admit_model, current_context, governing
from sealtrail.errors import BadInput
from sealtrail.gate import stop, usage
from sealtrail.gate.prices import cost_of

MODEL = '(principal, action == Action::"model", resource)'
PRICES = {"small": (1, 2)}


def budget(amount, of, more=""):
    return f'@id("budget") @limit("{amount}") @of("{of}") {more} permit {MODEL};'


def governed(gate, **options):
    return governing(Options(gate.trail, gate, **options), "test")


def ask(name="small", tokens=Tokens(600, 200), provider=None):  # noqa: B008
    admit_model(current_context(), name, provider=provider).finish(tokens)


def test_with_no_rule_on_models_only_the_call_and_its_cost_are_recorded(trail):
    with governed(gate_with(trail, "forbid (principal, action, resource);", prices=PRICES)) as run:
        ask()
        ask("openai/gpt-4o-mini", Tokens(1_000_000, 0))
        ask("nobody's")
    assert kinds(trail) == ["run.start", *["model.call"] * 3, "run.end"]
    costs = [record.meta.get("cost_micro_usd") for record in trail.query(kind="model.call")]
    assert costs == [1000, 150_000, None]
    assert run.run.stats["tokens"] == 1_001_600


@pytest.mark.parametrize("record", ["all", "tasks"])
@pytest.mark.parametrize(
    ("amount", "of", "used"), [(2000, "tokens", 2400), ("0.0025", "cost", "0.003")]
)
def test_a_budget_is_passed_by_one_call_at_most(trail, record, amount, of, used):
    gate = gate_with(trail, budget(amount, of, '@per("day")'), prices=PRICES)
    with governed(gate, record=record):
        assert [allowed(ask) for _ in range(5)] == [True, True, True, False, False]
    assert usage(trail)[0].used == Decimal(used)
    assert kinds(trail).count("model.call") == 3


def test_an_inner_run_is_charged_to_the_outer_budget(trail, tmp_path):
    with governed(gate_with(trail, budget(1000, "tokens"))):
        for fits in (True, True, False):
            with Gate(tmp_path / "inner.db").trail as inner, governed(Gate(inner)):
                assert allowed(ask) == fits


@pytest.mark.parametrize(
    "rule",
    [budget(5, "cost"), "forbid (principal, action, resource) when { context.usage.cost > 5 };"],
)
def test_under_a_rule_on_cost_a_model_needs_a_price(trail, rule):
    with governed(gate_with(trail, rule, prices=PRICES)):
        ask()
        with pytest.raises(Denied, match="no known price"):
            ask("nobody's")


def test_a_reply_with_no_tokens_halts_a_run_under_a_budget(trail):
    gate = gate_with(trail, budget(1000, "tokens"))

    def work():
        with governed(gate):
            ask(tokens=None)
            assert not allowed(ask)

    with pytest.raises(Denied, match="did not report"):
        work()


def test_a_model_can_be_forbidden_and_is_stopped_like_any_call(trail):
    rule = 'forbid (principal, action == Action::"model", resource == Model::"large");'
    gate = gate_with(trail, rule)
    with governed(gate):
        assert [allowed(ask, "large"), allowed(ask), allowed(payer(gate), 1)] == [0, 1, 1]
        stop(trail)
        assert not allowed(ask)


def test_a_budget_in_shadow_mode_only_records(trail):
    with governed(gate_with(trail, budget(100, "tokens"), shadow=True)):
        ask()
        ask()
    assert [record.outcome for record in trail.query(kind="decision")] == ["allow", "deny"]


@pytest.mark.parametrize(
    "prices", [{"m": 1}, {"m": (1, "x")}, {"m": (-1, 1)}, [1], {"m": (1, 1e999)}]
)
def test_bad_prices_are_refused(prices):
    with pytest.raises(BadInput, match="million tokens"):
        Gate(prices=prices)


@pytest.mark.parametrize("model", ["gpt-4o", "claude-sonnet-4-5", "gemini-2.5-pro"])
def test_costs_are_those_of_genai_prices(model):
    rng = random.Random(model)
    for size in (0, 1, 199_999, 200_000, 200_001, *rng.sample(range(900_000), 20)):
        tokens = Tokens(size, rng.randrange(9000), size // 3, size // 5)
        counts = {f"{name}_tokens": count for name, count in tokens._asdict().items()}
        assert cost_of({}, model, None, tokens) == calc_price(Usage(**counts), model).total_price


def test_a_negative_count_refills_no_budget(trail):
    gate = gate_with(trail, budget(1000, "tokens", '@per("day")'))
    with pytest.raises(Denied, match="did not report"), governed(gate):  # noqa: PT012
        ask()
        ask(tokens=Tokens(-1, -1))
    assert usage(trail)[0].used == 800


def test_a_reply_that_comes_after_its_run_leaves_no_total_of_that_run(trail):
    daily = f'@id("daily") @limit("50") @of("tokens") @per("day") permit {MODEL};'
    with governed(gate_with(trail, budget(1000, "tokens"), daily)):
        late = admit_model(current_context(), "small")
    late.finish(Tokens(5, 2))
    assert {each.policy: each.used for each in usage(trail)} == {"budget": 0, "daily": 7}
