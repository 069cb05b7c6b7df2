"""URLs: what they name, and that their passwords go nowhere."""

import sys
import traceback
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.command import sealtrail

from sealtrail import SealtrailError, Trail
from sealtrail.errors import BadInput, MissingExtra, NoTrail, StorageError
from sealtrail.store import open_store

pytest.importorskip("psycopg")
SECRET = "hunter2"


@pytest.fixture(autouse=True)
def no_defaults(monkeypatch, tmp_path):
    for name in ("PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE", "PGSERVICE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


def identity(url):
    return open_store(url).identity


def everything_in(error):
    """Its text and traceback, and those of all that it was raised from, shown or not."""
    if error is None:
        return ""
    text = "".join(traceback.format_exception(error)) + repr(vars(error))
    return text + everything_in(error.__cause__ or error.__context__)


@pytest.mark.parametrize(
    "spelling",
    [
        "postgres://other:secret@DB.example.com:5432/app?sslmode=require&trail=Billing",
        " 'postgresql+psycopg://db.example.com./app?trail=billing'\n",
        "POSTGRESQL://?host=db.example.com&dbname=app&user=me@example.com&trail=billing",
        "postgresql://app@db.example.com?trail=%62illing",
    ],
)
def test_spellings_of_one_place_have_one_identity(spelling):
    assert identity(spelling) == identity("postgresql://db.example.com/app?trail=billing")


def test_identity_follows_the_environment_and_ignores_the_order_of_hosts(monkeypatch):
    assert identity("postgresql://a:1,b:2/app") == identity("postgresql://b:2,a:1/app")
    assert identity("postgresql:///app") == identity("postgresql://[::1]/app")
    monkeypatch.setenv("PGHOST", "db.example.com")
    monkeypatch.setenv("PGDATABASE", "app")
    assert identity("postgresql://") == identity("postgresql://db.example.com/app")


def test_different_places_differ():
    places = ["a/x", "b/x", "a:5433/x", "a/y", "a/x?trail=t", "%2Fone/x", "%2Ftwo/x", "?service=s"]
    assert len({identity(f"postgresql://{place}") for place in places}) == len(places)


@pytest.mark.parametrize("name", ["", "a b", 'a"b', "x" * 51, "a&trail=b", "%C3%A9"])
def test_a_bad_name_is_refused(name):
    with pytest.raises(BadInput, match="trail's name"):
        Trail(f"postgresql://db.example.com/app?trail={name}")


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://nobody:{s}@{h}/postgres",
        "postgresql://nobody:x@{s}@{h}/postgres",
        "postgresql://nobody:{s}#%zz:[@{h}/postgres",
        "postgresql://nobody:x/{s}@{h}/postgres",
        "postgresql://nobody:1?{s}@{h}/postgres",
        "postgresql://nobody:x@y/{s}@{h}/postgres",
        "postgresql://nobody:{s}%ff@{h}/postgres",
        "postgresql://nobody:{s}\udcff@{h}/postgres",
        "postgresql://nobody:{s}%00@{h}/postgres",
        "postgresql://nobody:{s}/postgres",
        "postgresql://nobody:{s}@[::1/postgres",
        "postgresql://nobody@{h}/postgres?password={s}",
        "postgresql://nobody@{h}/postgres?pass%77ord=x@{s}&sslpassword={s}",
        "postgresql://nobody@{h}/postgres?password=x&{s}",
        "postgresql://nobody@{h}/postgres?PASSWORD={s}",
        "postgresql://nobody@{h}/postgres&password={s}",
        "postgresql://nobody@{h}/postgres?trail=a?password={s}",
        "postgresql://nobody@{h}/postgres?sslmode=disable?password={s}",
        "postgresql://nobody:{s}@{h}/postgres?sslmode=sometimes",
        "postgresql://nobody:{s}@{h}/postgres?connect_timeout=soon",
        "postgresql://nobody:{s}@{h}:1/postgres",
        "postgresql:/nobody:{s}@{h}/postgres",
        "postgresql//nobody:{s}@{h}/postgres",
        "jdbc:postgresql://{h}/postgres?password={s}",
        "postgersql://nobody:{s}@{h}/postgres",
        "nobody:{s}@{h}/postgres",
        "host={h} password={s}",
    ],
)
def test_a_password_is_in_no_error_or_name(postgres, form):
    url = form.format(s=SECRET, h=quote(str(postgres.folder), safe=""))
    shown = []

    def use():
        trail = Trail(url)
        trail.store.patience = 0.01
        shown.extend([repr(trail), trail.location, trail.store.identity, vars(trail.store)])
        trail.log("n")

    with pytest.raises(SealtrailError) as failure:
        use()
    assert SECRET not in everything_in(failure.value) + repr(shown)
    assert list(Path().iterdir()) == []


@given(st.text("@:/?#&=%[], ab1", max_size=6), st.text("@:/?#&=%[], ab1", max_size=6))
def test_no_unescaped_password_becomes_part_of_the_name(before, after):
    try:
        store = open_store(f"postgresql://app:{before}{SECRET}{after}@db.example.com/app")
        shown = store.location + store.identity
    except BadInput as error:
        shown = everything_in(error)
    assert SECRET not in shown


def test_the_right_password_works_and_is_kept_nowhere(postgres, home):
    password = f"{SECRET}/@?é '\\"
    postgres.admin(f"CREATE ROLE keyed SUPERUSER LOGIN PASSWORD $${password}$$")
    url = postgres.url("keyed", user=f"keyed:{quote(password, safe='')}")
    with Trail(url) as trail:
        trail.log("n")
        assert trail.location == postgres.url("keyed", user="keyed")
    for command in (["verify", url], ["verify", url, "--json"], ["copy", url, "copy.db"]):
        result = sealtrail(*command)
        assert result.returncode == 0
        assert SECRET not in result.stdout + result.stderr
    for file in (Path("copy.db"), *home.glob("seen/*")):
        assert SECRET.encode() not in file.read_bytes()


def test_a_wrong_password_or_database_is_final(postgres):
    with pytest.raises(StorageError, match=r"refused.*authentication failed"):
        Trail(postgres.url(user="nobody:wrong")).log("n")
    with pytest.raises(NoTrail, match='"typo" does not exist'):
        Trail(postgres.url(database="typo")).log("n")


def test_without_the_driver_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    for name in [name for name in sys.modules if name.startswith("sealtrail.store.postgres")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(MissingExtra, match=r"sealtrail\[postgres\]"):
        Trail("postgresql://db.example.com/app")


@pytest.mark.parametrize("name", ["postgres.db", "host=a/audit.db", "10:30@office.db"])
def test_an_odd_file_name_is_still_a_file(name):
    assert open_store(f"./{name}").location == f"./{name}"


@pytest.mark.parametrize(
    "command",
    ["URL", "verify a.db URL", "policy replay a.cedar URL", "verify a.db --since URL"],
)
@pytest.mark.parametrize("form", ["app:{}@db.example.com/app", "db.example.com?password={}"])
def test_a_url_in_the_wrong_place_is_quoted_without_its_password(command, form):
    with Trail("a.db") as trail:
        trail.log("n")
    url = f"postgresql://{form.format(SECRET)}"
    result = sealtrail(*command.replace("URL", url).split(), env={"COLUMNS": 500})
    assert (result.returncode, "db.example.com" in result.stderr) == (2, True)
    assert SECRET not in result.stdout + result.stderr
