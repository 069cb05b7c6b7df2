"""Every adapter, alone and inside each of the others."""

from importlib import import_module
from pathlib import Path

import pytest

from sealtrail.adapter.conformance import Driver, Job, scenarios
from sealtrail.errors import MissingExtra


def drivers():
    """Each `support/drivers/*.py` has a DRIVER. It needs its framework installed."""
    for file in sorted((Path(__file__).parents[1] / "support" / "drivers").glob("[!_]*.py")):
        try:
            yield import_module(f"support.drivers.{file.stem}").DRIVER
        except MissingExtra:
            raise
        except ImportError:  # With no framework, its name is that of a folder of tests.
            continue


DRIVERS = list(drivers())
SCENARIOS = [each for d in DRIVERS for outer in (None, *DRIVERS) for each in scenarios(d, outer)]


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda each: each.name.replace(" ", "_"))
def test_scenario(scenario, tmp_path):
    scenario.run(tmp_path)


def test_an_adapter_that_skips_the_gate_fails_every_scenario_with_a_rule(tmp_path_factory):
    class Ungated(Driver):
        name = "ungated"
        lacks = frozenset({"approve", "reject", "edit", "cancel"})  # They would wait for a request.

        def run(self, job: Job):
            return " ".join(job.tools[name](n) for turn in job.turns for name, n in turn)

    for scenario in scenarios(Ungated()):
        with pytest.raises((AssertionError, ZeroDivisionError)):
            scenario.run(tmp_path_factory.mktemp("stage"))
