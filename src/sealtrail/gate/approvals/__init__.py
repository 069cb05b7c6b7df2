"""Requests for approval: their states, answering them, and waiting for the answer."""
