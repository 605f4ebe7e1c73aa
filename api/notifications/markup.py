"""Keep a job's output from acting as markup in a chat service.

Apprise escapes text for HTML and Markdown, but passes mentions on, and some services render what it calls plain text.
"""

import re

_ZERO_WIDTH_SPACE = "\u200b"
_LOOKALIKES = str.maketrans({"<": "\u2039", ">": "\u203a"})
_BEFORE_A_BREAK = re.compile(r"@(?=\S)|\](?=[(\[:])")


def inert(text: str) -> str:
    """Text that looks the same, but holds no tag such as `<!channel>`, no `@mention` and no `[disguised](link)`."""
    return _BEFORE_A_BREAK.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", text.translate(_LOOKALIKES))
