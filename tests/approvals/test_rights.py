"""Approvals under a PostgreSQL role that cannot alter records."""

import pytest
from support.gating import APPROVE, gate_with, payer

from sealtrail import Trail
from sealtrail.errors import StorageError


def test_nobody_is_asked_if_the_request_could_not_be_erased(postgres):
    def grant(*rights):
        given = "".join(f"GRANT {each} TO asker;" for each in rights)
        postgres.admin(f"SET search_path = sealtrail_asking; {given} RESET search_path")

    with Trail(postgres.url("asking")) as owner:
        owner.ready()
    postgres.admin("CREATE ROLE asker LOGIN PASSWORD 'p'")
    grant("USAGE ON SCHEMA sealtrail_asking", "SELECT ON ALL TABLES IN SCHEMA sealtrail_asking")
    grant("INSERT ON records, tree", "UPDATE ON head", "ALL ON state")
    with Trail(postgres.url("asking", user="asker:p"), "metadata") as trail:
        pay = payer(gate_with(trail, APPROVE, approver=lambda request: True, approval_timeout=20))
        with pytest.raises(StorageError, match="GRANT UPDATE"):
            pay(5)
        assert (pay.paid, list(trail.query("approval.request"))) == ([], [])
        grant("UPDATE (salt, body) ON records")
        assert pay(5) == "paid 5"
