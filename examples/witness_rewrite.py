"""An owner rewrites a trail with its real key, and the auditor's witness gives that away.

Run it with `python examples/witness_rewrite.py`. It works in a temporary folder, on loopback.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from sealtrail import Trail

COMMAND = [sys.executable, "-m", "sealtrail"]


def sealtrail(*arguments, expect=0):
    done = subprocess.run([*COMMAND, *arguments], stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != expect:
        sys.exit(f"sealtrail {arguments[0]} exited {done.returncode}:\n{done.stdout}")
    return done.stdout.strip()


def refund(amount):
    with Trail("audit.db") as trail, trail.run("refunds"):
        trail.log("refund", {"order": "A-1", "amount": amount})


def rewrite(url, witness_key, owner_key):
    check = "verify", "audit.db", "--key", owner_key
    with_witness = *check, "--witness", witness_key, "--witness-url", url
    sealtrail("witness", "add", "audit.db", url, witness_key)
    sealtrail("copy", "audit.db", "before.db")

    print("An agent refunds 9,000, and the witness cosigns the trail.")
    refund(9000)
    sealtrail("witness", "sync", "audit.db")
    print(sealtrail(*with_witness))

    print("\nThe owner goes back to a backup, and signs a refund of 90 with the real key.")
    for file in Path().glob("audit.db*"):
        file.unlink()
    shutil.move("before.db", "audit.db")
    shutil.rmtree("home/seen")  # Where the owner's machine remembers what it has signed.
    refund(90)
    print(sealtrail(*check))

    print("\nEvery signature holds. But the auditor also asks the witness.")
    print(sealtrail(*with_witness, expect=1))


def main():
    with Trail("audit.db") as trail:
        trail.log("note", "The refund desk opens")
        checkpoint = trail.checkpoint()
    owner_key = str(checkpoint.signer)

    # The auditor's three commands.
    witness_key = sealtrail("witness", "init", "witness", "--name", "auditor")
    sealtrail("witness", "allow", "witness", checkpoint.origin, owner_key)
    serve = [*COMMAND, "witness", "serve", "witness", "--port", "0"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            rewrite(server.stdout.readline().strip(), witness_key, owner_key)
        finally:
            server.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.pop("SEALTRAIL_KEY", None)
        os.environ["SEALTRAIL_HOME"] = f"{folder}/home"
        main()
