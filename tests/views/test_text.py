import pytest

from sealtrail.text import dollars, visible

SCOTLAND = "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"


@pytest.mark.parametrize(
    "text",
    [
        "\U0001f469\U0001f3fd\u200d\U0001f4bb",
        "\u2764\ufe0f\u200d\U0001f525 \u26a0\ufe0f 1\ufe0f\u20e3 \U0001fae8",
        SCOTLAND,
        "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645",
    ],
)
def test_emoji_and_joined_scripts_are_left_as_they_are(text):
    assert visible(text) == text


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("a\r\nb\rc", "a\nb\\rc"),
        ("pay\u200dpal 1\ufe0f0", "pay\\u200dpal 1\\ufe0f0"),
        ("\u2764\ufe0f\ufe0f\ufe01", "\u2764\ufe0f\\ufe0f\\ufe01"),
        ("\U0001f469\u200d\u200d\U0001f4bb", "\U0001f469\\u200d\\u200d\U0001f4bb"),
        (f"{SCOTLAND}\U000e0041", f"{SCOTLAND}\\U000e0041"),
        ("\U0001f3f4\U000e0068\U000e007f", "\U0001f3f4\\U000e0068\\U000e007f"),
    ],
)
def test_the_same_characters_are_spelled_out_where_they_could_hide_something(text, shown):
    assert visible(text, keep_lines=True) == shown


def test_a_small_cost_does_not_round_to_nothing():
    amounts = [0, 1, 4_249, 99_000, 100_000, 1_234_567_890]
    assert " ".join(map(dollars, amounts)) == "$0.00 $0.000001 $0.0042 $0.099 $0.10 $1,234.57"
