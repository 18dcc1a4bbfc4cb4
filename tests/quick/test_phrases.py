"""How text is cut into phrases, what is read of it, and in which language."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.tasks.speaking import languages
from gateway.tasks.speaking.phrases import Phrases

ANSWER = """<think>
They want a list. I should be brief.
</think>

## Three *easy* steps 🎉

1. Open [the guide](https://example.com/a_(b).html) and read it.
2. Run `make test`:

```python
print("Never read this. Nor this.")
```

- **Done. Really done.** See https://www.example.com/docs?page=2.

| City | People |
|---|---:|
| Oslo | 700,000 |

$$
x = y^2
$$
<tool_call>{"name": "weather"}</tool_call>"""


def cut(*deltas):
    phrases = Phrases()
    return [*itertools.chain.from_iterable(map(phrases.feed, deltas)), *phrases.finish()]


def said(*deltas):
    return [phrase.spoken for phrase in cut(*deltas) if phrase.spoken]


def test_markdown_code_thinking_and_tool_calls_are_not_read():
    assert said(ANSWER) == [
        "Three easy steps",
        "1. Open the guide and read it.",
        "2. Run make test:",
        "Done.",
        "Really done.",
        "See example.com.",
        "City, People",
        "Oslo, 700,000",
    ]


def test_windows_line_ends_and_a_byte_order_mark_change_nothing():
    assert said("\ufeff" + ANSWER.replace("\n", "\r\n")) == said(ANSWER)


@pytest.mark.parametrize(
    "text",
    [
        "Dr. Lee paid $3.50 or $4 for it.",
        "J. K. Rowling wrote it.",
        "Fruit e.g. apples.",
        "It is 20°C at 10:30.",
        "So 1 < 2 and 3 > 2.",
        "I know C# well.",
    ],
)
def test_an_ordinary_sentence_stays_whole_and_unchanged(text):
    assert said(text) == [text]


def test_a_phrase_is_given_as_soon_as_it_has_ended():
    phrases = Phrases()
    assert phrases.feed("Good morning, my") == [("Good morning, ", "Good morning,")]
    assert phrases.feed(" friend.") == []
    assert phrases.feed(" The") == [("my friend. ", "my friend.")]


def test_a_sentence_without_punctuation_begins_early_and_is_cut_between_words():
    spoken = said("word " * 200)
    assert len(spoken[0]) <= 80
    assert max(map(len, spoken)) <= 256
    assert " ".join(spoken).split() == ["word"] * 200


def test_the_rest_of_a_very_long_address_is_not_read():
    assert (
        " ".join(said("See https://example.com/" + "x7/" * 300 + " for more.")) == "See example.com for more."
    )


PIECES = [
    "Hi",
    " there",
    ". ",
    ", ",
    "\n",
    "```",
    "~~~",
    "<think>",
    "</think>",
    "**",
    "1",
    ".",
    "你好。",
    "$$",
]


@given(st.lists(st.sampled_from([*PIECES, "https://a.b/", "long " * 12, "x" * 50]), max_size=40), st.data())
def test_nothing_is_lost_and_the_size_of_the_deltas_does_not_matter(pieces, data):
    text = "".join(pieces)
    size = data.draw(st.integers(1, 9))
    deltas = [text[at : at + size] for at in range(0, len(text), size)]
    assert "".join(phrase.written for phrase in cut(*deltas)) == text
    assert said(*deltas) == said(text)


def follow(*phrases, spoken=("en",)):
    languages.load()
    tracker = languages.Tracker(spoken[:1], spoken)
    return [language for phrase in phrases for language, _ in tracker.split(phrase)]


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("Wie geht es dir heute?", "de"),
        ("Je ne sais pas.", "fr"),
        ("Hola, ¿cómo estás?", "es"),
        ("Het regent al de hele dag.", "nl"),
        ("Я купил новый iPhone вчера.", "ru"),
        ("猫", "zh"),
        ("今日は晴れです。", "ja"),
        ("안녕하세요", "ko"),
        ("ሰላም", "am"),
    ],
)
def test_another_language_is_recognised(text, language):
    assert follow(text) == [language]


@pytest.mark.parametrize(
    "text",
    [
        "OK",
        "42",
        "Michelangelo",
        "Leonardo da Vinci.",
        "Gabriel García Márquez",
        "São Paulo, Brazil",
        "It is π r².",
    ],
)
def test_names_numbers_and_symbols_are_not_taken_for_another_language(text):
    assert follow(text) == ["en"]


def test_a_short_title_stays_in_the_language_around_it_but_a_sentence_does_not():
    opening = "Here is what you could cook for your guests."
    assert follow(opening, "Spaghetti alla carbonara") == ["en", "en"]
    assert follow(opening, "Questa sera mangiamo tutti insieme a casa mia.") == ["en", "it"]
    assert follow(opening, "Je ne sais pas.") == ["en", "fr"]
    assert follow(opening, "ሰላም") == ["en", "am"]


def test_a_short_phrase_keeps_the_language_that_the_text_changed_to():
    assert follow("Das Wetter ist heute sehr schön.", "Super!", spoken=("en", "de")) == ["de", "de"]


def test_a_word_in_another_script_is_a_stretch_of_its_own():
    assert follow("The usual greeting there is 你好 and it means hello.", spoken=("en", "zh")) == [
        "en",
        "zh",
        "en",
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("$$ is the price. Do not pay.", "is the price. Do not pay."),
        ("I <think> you should stop.", "I you should stop."),
        ("Take two.\n```\nNever three.", "Take two. Never three."),
        ("Run it.\n```\nrm x\n```\nThen wait.", "Run it. Then wait."),
        ("It costs ~~50~~ 40.", "It costs 40."),
        ("> 5 mg is too much.", "> 5 mg is too much."),
        ("It is 2**8 \x1b[32mbytes\x1b[0m.", "It is 2 ^ 8 bytes."),
    ],
)
def test_marks_in_a_whole_text_lose_no_words_and_change_no_number(text, words):
    phrases = Phrases(is_whole=True)
    assert " ".join(each.spoken for each in (*phrases.feed(text), *phrases.finish()) if each.spoken) == words
