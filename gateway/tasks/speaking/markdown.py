"""Takes the markup out of one phrase, so that a voice reads only its words.

A phrase may begin or end in the middle of a link or an emphasis. A Markdown parser would leave such halves
as they are, so each mark is removed by itself.
"""

import html
import re

_HTML_TAGS = (
    "a|b|br|code|details|div|em|h[1-6]|hr|i|img|li|ol|p|pre|span|strong|sub|summary|sup|table|t[dhr]|ul"
)
_REPLACEMENTS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\x1b\[[\d;]*m|~~[^~]+~~", ""),  # a terminal's colour, or words that are struck out
        (
            r"^(?:\s|>(?!\s*\d))*(?:#{1,6}\s|[-+*•]\s(?:\[[ xX]\]\s)?)?",
            "",
        ),  # a quotation, a heading or a list's bullet
        (r"\s#+\s*$", ""),
        (r"^\[[^\]]+\]:\s+\S+://.*", ""),  # the target of a link by reference
        (r"\]\((?:[^()]|\([^()]*\))*\)?|\[\^\w+\]|!(?=\[)", ""),  # a link's target, a footnote, an image
        (r"<?https?://(?:www\.)?([\w-]+(?:\.[\w-]+)*)[!-~]*?>?(?=[.,;:!?)]*(?:[^!-~]|$))", r"\1"),
        (rf"</?(?:{_HTML_TAGS}|think|tool_call)(?:\s[^<>]*)?/?>|<!--.*?-->", " "),
        (r"\$(?=\S)([^$]*[^\s$])\$(?!\d)", r"\1"),  # a formula, which "$5 or $6" is not
        (r"(?<=\d)\*\*(?=\d)", " ^ "),
        (r"(?<=\d)\*(?=\d)|(?<=\w) \* (?=\w)", " \N{MULTIPLICATION SIGN} "),
        (r"\\[()\[\]]|[\[\]*`]|~~", ""),
        (r"[_\\{}]", " "),
        (r"^\s*\||\|\s*$", ""),
        (r"\s*\|", ","),  # between a table's cells
        # Emoji and dingbats would be read by their names.
        (r"[\u2300-\u23ff\u25a0-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff\u200d\u20e3\ufe0f\ufeff]", ""),
    )
]
_UNPRINTABLE = re.compile(r"[\s\x00-\x1f\x7f\ud800-\udfff]+")


def plain(phrase: str) -> str:
    """Empty if no letter or digit is left."""
    for pattern, replacement in _REPLACEMENTS:
        phrase = pattern.sub(replacement, phrase)
    phrase = _UNPRINTABLE.sub(" ", html.unescape(phrase)).strip()
    return phrase if any(map(str.isalnum, phrase)) else ""
