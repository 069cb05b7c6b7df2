"""Provena and Aevum, each at its fastest. This runs in an environment of its own."""

import logging
import uuid
from pathlib import Path

from benchmarks.workload import (
    RUN_RECORDS,
    append_all,
    fleet_rate,
    median_seconds,
    seconds,
    serve,
    texts,
)

KEY = b"k" * 32


def _schema(url):
    import psycopg
    from psycopg.conninfo import make_conninfo

    name = f"peer_{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {name}")
    return make_conninfo(url, options=f"-csearch_path={name}")


def _provena(location, **options):
    from provena import ContextTrail

    return ContextTrail(
        storage_path=location,
        signing_key=KEY,
        temporal_detection=False,
        strict_mode=True,
        **options,
    )


def provena_bulk(path, count, in_runs=False):
    trail = _provena(path, buffered=True)

    def write():
        for n, text in enumerate(texts(count)):
            metadata = {"run_id": f"run {n // RUN_RECORDS}"} if in_runs else None
            trail.log(text, source="tool", source_name="search", metadata=metadata)
        trail.close()

    return {"rate": count / seconds(write)}


def provena_verify(path, count):
    import provena  # noqa: F401  Imports are not timed.

    def verify():
        verdict = _provena(path).verify_chain()
        assert (verdict.intact, verdict.total_records) == (True, count)

    return {"rate": count / seconds(verify)}


def provena_read(path, count):
    trail = _provena(path)

    def one_run():
        assert len(trail.query(run_id=f"run {count // RUN_RECORDS // 2}")) == RUN_RECORDS

    return {"run": median_seconds(one_run), "summary": median_seconds(trail.summary, 5)}


def provena_fleet(url, count, processes, threads):
    location = _schema(url)
    _provena(location, backend="postgresql").close()

    def connect():
        trail = _provena(location, backend="postgresql")
        return lambda text: trail.log(text, source="tool", source_name="search")

    return {"rate": fleet_rate(connect, count, processes, threads)}


def _aevum(make_ledger):
    from aevum.core import Engine
    from aevum.core.audit.sigchain import Sigchain
    from aevum.core.audit.signer import InProcessSigner

    signer = InProcessSigner()
    chain = Sigchain(signer=signer, tsa_client=None)
    ledger = make_ledger(chain)
    engine = Engine(sigchain=chain, ledger=ledger)

    def append(text):
        result = engine.commit(event_type="app.tool", payload={"content": text}, actor="search")
        assert result.status == "ok"

    return append, ledger, signer.public_key_bytes()


def aevum_bulk(path, count):
    """In memory, then exported: Aevum has no quicker way to a file that it can verify."""
    from aevum.core.audit.evidence_pack import export_evidence_pack
    from aevum.core.audit.ledger import InMemoryLedger
    from aevum.verify import load_chain, verify_chain

    append, ledger, key = _aevum(InMemoryLedger)

    def write():
        append_all(append, count)
        export_evidence_pack(ledger.all_events(), Path(path), ed25519_pub=key)

    def verify():
        assert verify_chain(load_chain(Path(path, "chain.json")), ed25519_pub=key).ok

    return {"rate": count / seconds(write), "verify_rate": count / seconds(verify)}


def aevum_synced(url, count, threads=1):
    import psycopg
    from aevum.store.postgres.ledger import PostgresLedger, initialize_ledger_schema

    with psycopg.connect(_schema(url)) as connection:
        initialize_ledger_schema(connection)
        append, _, _ = _aevum(lambda chain: PostgresLedger(connection, chain))
        rate = count / seconds(lambda: append_all(append, count, threads))
        [(size,)] = connection.execute(
            "SELECT sum(pg_total_relation_size(oid))::float FROM pg_class"
            " WHERE relkind = 'r' AND relnamespace = current_schema()::regnamespace"
        )
    return {"rate": rate, "bytes": size / count}


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    serve(globals())
