"""Prompt injection, on AgentDojo. Run `./dev bench injection`."""
