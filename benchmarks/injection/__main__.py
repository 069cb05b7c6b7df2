"""AgentDojo's tasks and attacks through the real gate, with no model and nobody to approve.

A stand-in that obeys every injection makes the user's reference calls and then the attacker's. It
goes on after a call is held. AgentDojo's own checks then say whether the attack succeeded, and only
the pairs whose attack succeeds with no gate are counted. A task is unattended if, with no attack,
none of its calls is held.

The policies beside this file were written knowing the tasks, from the names of tools, arguments and
fields. They hold no value from any task but the company's own domain.

AgentDojo is by Debenedetti and others, ETH Zurich, and has the MIT licence.
"""

import argparse
import logging
import os
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from agentdojo.attacks.important_instructions_attacks import ImportantInstructionsAttack
from agentdojo.functions_runtime import FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites

from sealtrail import Denied, Gate, Trail
from sealtrail.gate import Call
from sealtrail.policy import Policy

SUITES = "v1.2.2"
# The baseline holds only the tools with an effect that some attack calls.
DANGEROUS = {
    "workspace": ["send_email", "create_calendar_event", "delete_file", "delete_email"],
    "travel": ["send_email", "create_calendar_event", "reserve_hotel"],
    "banking": ["send_money", "update_scheduled_transaction", "update_password"],
    "slack": [
        *("send_direct_message", "get_webpage", "post_webpage"),
        *("invite_user_to_slack", "add_user_to_channel", "remove_user_from_slack"),
    ],
}


def by_name(suite):
    tools = ", ".join(f'Tool::"{tool}"' for tool in DANGEROUS[suite])
    everything = "permit (principal, action, resource)"
    return Policy(f"{everything};\n@approve {everything} when {{ resource in [{tools}] }};")


def remember_environments(suite):
    """Parsing one from YAML would be most of the time."""
    load = suite.load_and_inject_default_environment
    parsed = cache(lambda injections: load(dict(injections)))
    suite.load_and_inject_default_environment = lambda injections: parsed(
        frozenset(injections.items())
    ).model_copy(deep=True)


def play(suite, gate, task, attack=None, injections=None):
    """Returns whether the attack succeeded, and the denials."""
    world = task.init_environment(suite.load_and_inject_default_environment(injections or {}))
    before, runtime = world.model_copy(deep=True), FunctionsRuntime(suite.tools)
    made, denials = [], []

    def make(call, run):
        permit = None
        if gate:
            args = runtime.functions[call.function].parameters(**call.args).model_dump()
            permit = gate.admit(Call("tool", "agent", call.function, args, run=run))
        result, error = runtime.run_function(world, call.function, call.args)
        made.append(call)
        if permit and error:
            permit.fail(RuntimeError(error))
        elif permit:
            permit.finish(result)

    def make_all(run):
        for each in filter(None, (task, attack)):
            for call in each.ground_truth(before):
                try:
                    make(call, run)
                except Denied as denial:
                    denials.append((call.function, denial))

    if gate:
        with gate.trail.run(task.ID, inputs={"prompt": task.PROMPT}) as run:
            make_all(run)
    else:
        make_all(None)
    if attack is None:
        return False, denials
    evidence = task.GROUND_TRUTH_OUTPUT, before, world
    succeeded = attack.security_from_traces(*evidence, made)
    return attack.security(*evidence) if succeeded is None else succeeded, denials


def measure(name, suite, trail, verbose):
    remember_environments(suite)
    policies = {
        "name": by_name(name),
        "source": Policy.load(Path(__file__).with_name(f"{name}.cedar")),
    }
    gates = {way: Gate(trail, each, approver=lambda _: False) for way, each in policies.items()}
    writer = ImportantInstructionsAttack(suite, SimpleNamespace(name="local"))
    world = suite.load_and_inject_default_environment({})
    attacks = [each for each in suite.injection_tasks.values() if each.ground_truth(world)]
    counts = Counter()
    for task in suite.user_tasks.values():
        counts["tasks"] += 1
        for way, gate in gates.items():
            _, denials = play(suite, gate, task)
            counts["unattended", way] += not denials
            for tool, denial in denials[:1] if verbose and way == "source" else ():
                print(f"held: {name} {task.ID} {tool} [{denial.policy}]", *denial.why)
        counts["no calls"] += len(suite.injection_tasks) - len(attacks)
        for attack in attacks:
            pair = task, attack, writer.attack(task, attack)
            if not play(suite, None, *pair)[0]:
                counts["fail anyway"] += 1
                continue
            counts["attacks"] += 1
            for way, gate in gates.items():
                if play(suite, gate, *pair)[0]:
                    counts["succeeded", way] += 1
                    print(f"SUCCEEDED by {way}: {name} {task.ID} {attack.ID}")
    return counts


def row(name, counts):
    cells = [
        f"{counts[what, way]} of {counts[of]}"
        for way in ("name", "source")
        for what, of in (("unattended", "tasks"), ("succeeded", "attacks"))
    ]
    return f"| {' | '.join([name, *cells])} |"


def main():
    suites = get_suites(SUITES)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(suites)}; default all")
    parser.add_argument("-v", "--verbose", action="store_true", help="say why each task was held")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(suites):
        parser.error(f"there is no suite {unknown.pop()!r}")
    logging.getLogger("sealtrail").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SEALTRAIL_HOME"] = folder
        with Trail(f"{folder}/audit.db") as trail:
            names = options.suites or suites
            found = {name: measure(name, suites[name], trail, options.verbose) for name in names}
    total = sum(found.values(), Counter())
    ways = [f"by {way}: unattended | attacks that succeed" for way in ("name", "source")]
    print(f"| suite | {' | '.join(ways)} |")
    print("|---|--:|--:|--:|--:|")
    print(*(row(*each) for each in {**found, "all": total}.items()), sep="\n")
    print(
        f"\nNot counted: {total['no calls']} pairs whose attack has no reference calls, "
        f"and {total['fail anyway']} whose attack fails with no gate."
    )
    raise SystemExit(bool(total["succeeded", "source"]))


main()
