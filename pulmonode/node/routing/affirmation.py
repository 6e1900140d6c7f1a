"""Whether an English order text states a condition as a present fact.

Taking "rule out pneumonia" for a diagnosis is the harmful mistake, so every doubt counts against.
"""

import re
from collections.abc import Iterable

# These speak of what follows them: "pneumonia, rule out embolism" still affirms pneumonia.
_LEADING = (
    r"no|non|nil|without|w[/ ]?o|absence|free|denies|denied|rule|ruleout|ruling|r[/. ]*o|exclu[ds]\w*"
    r"|eval\w*|assess\w*|check\w*|look\w*|detect\w*|investigat\w*|confirm|test\w*|swab\w*|work[ -]?up"
    r"|signs?|any|history|hx|h[/.]o|pmh\w*|prior|previous\w*|past|old|recent\w*|post|s[/.]p|after|long"
)
# These cast doubt wherever they stand.
_ANYWHERE = (
    r"not|\w+n['’]t|never|neither|nor|none|neg|negative|absent|ruled|excluded|unlikely|doubt\w*|uncertain\w*"
    r"|unclear|unconfirmed|sus|susp\w*|poss|possib\w*|prob|probabl\w*|likel\w*|presum\w*|potential\w*|may|maybe"
    r"|might|could|perhaps|quer\w*|question\w*|concern\w*|consider\w*|suggest\w*|risk|if|whether|or|vs|versus"
    r"|ddx?|differential\w*|resol\w*|recover\w*|cleared|healed|ago|sequela\w*|screen\w*|protocol\w*|pending"
    r"|pui|expos\w*|contact|vacc\w*|prophyla\w*|prevent\w*|mimic\w*"
)
_LEADS = re.compile(rf"\b(?:{_LEADING})\b")
_TRAILS = re.compile(rf"\b(?:{_LEADING})\b(?: out)?[^\w,;.]*(?:[,;.]|$)|^[\s\d-]*(?:\(-\)|-ve\b|-\s*$)")
_FOLLOWS = re.compile(rf"^[^,;.]*\b(?:{_LEADING})\b")
_DOUBTS = re.compile(rf"\b(?:{_ANYWHERE})\b|\?")
# In "CT chest without contrast" the denial is about the contrast.
_TECHNIQUE = re.compile(
    r"\b(?:with and |with or |w ?(?:and|&|/) ?)?"
    r"(?:no|non|without|w[/ ]?o)[ -]*(?:i\.?v\.? )?con(?:t|tr|trast)?\b"
)


def affirms(texts: Iterable[str], terms: Iterable[str]) -> bool:
    """True if a text names one of the terms as a fact, and no text names one in any other way."""
    named = re.compile("|".join(rf"(?<!\w){re.escape(term.casefold())}(?!\w)" for term in terms))
    found = False
    for original in texts:
        text = _TECHNIQUE.sub(" ", " ".join(re.sub(r"[_^]", " ", original.casefold()).split()))
        for mention in named.finditer(text):
            before, after = text[: mention.start()], text[mention.end() :]
            if (
                _DOUBTS.search(text)
                or _LEADS.search(before)
                or _FOLLOWS.search(after)
                or _TRAILS.search(after)
            ):
                return False
            found = True
    return found
