"""The small modules that evidence shares with the other packages."""

import json
import random

import pytest
from support.authority import serving

from sealtrail.errors import MissingExtra
from sealtrail.extras import needs_extra
from sealtrail.files import writing
from sealtrail.jsondata import Ambiguous, parse_strictly
from sealtrail.outbound import PostFailed, http_address, post


@pytest.mark.parametrize("text", ['[{"secret":1,"\\u0073ecret":2}]', "NaN", "[-Infinity]", "1e999"])
def test_json_with_two_readings_is_refused(text):
    with pytest.raises(Ambiguous) as refused:
        parse_strictly(text)
    assert "secret" not in refused.value.fault


def test_other_json_reads_as_usual():
    text = json.dumps({"a": [random.Random(1).random(), 2**70, None, {"a": "é"}]})
    assert parse_strictly(text) == json.loads(text)


@pytest.mark.parametrize(
    "url", [None, "", "example.com", "file:///x", "http://", "http://[", "http://example.com:99999"]
)
def test_an_unusable_address_is_none(url):
    assert http_address(url) is None


def test_an_address_is_read_as_people_paste_it():
    assert http_address(" HTTPS://Example.com/x\n").hostname == "example.com"


def test_a_failed_post_does_not_quote_the_address():
    with serving(bytes, 500) as server:
        for path in ("?token=secret", "?token=secret word", "?token=secreté"):
            with pytest.raises(PostFailed) as failed:
                post(server.url + path, b"{}", "application/json", 60)
            assert "secret" not in str(failed.value)


def test_a_file_appears_whole_or_not_at_all(tmp_path):
    (folder := tmp_path / "out").mkdir()
    path = folder / "file"
    with writing(path) as file:
        file.write(b"first")
        assert not path.exists()
    with pytest.raises(FileExistsError), writing(path) as file:
        file.write(b"second")
    with pytest.raises(TypeError), writing(path, replace=True) as file:
        file.write("not bytes")
    assert (list(folder.iterdir()), path.read_bytes()) == ([path], b"first")
    with writing(path, replace=True) as file:
        file.write(b"third")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"third", 0o600)


def test_a_missing_module_names_its_extra():
    expected = r"no_such_module.*pip install 'sealtrail\[otel\] @"
    with pytest.raises(MissingExtra, match=expected), needs_extra("otel", "OpenTelemetry"):
        import no_such_module  # noqa: F401
