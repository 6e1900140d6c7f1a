"""Routing rules: which series are analysed, under which profile, how soon and for whom."""

import difflib
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, model_validator

from pulmonode.config.values import AETitle, OneOrMore, ProfileName, Text, Values


def _check_attribute(path: str) -> str:
    from pydicom.datadict import dictionary_VR, keyword_dict

    spellings = {keyword.lower(): keyword for keyword in keyword_dict if keyword}
    keywords = []
    for part in path.replace(" ", "").split("."):
        if part.lower() not in spellings:
            close = difflib.get_close_matches(part.lower(), spellings, n=1)
            hint = f"Did you mean '{spellings[close[0]]}'?" if close else "Give one such as StudyDescription."
            raise ValueError(f"'{part}' is not a DICOM keyword. {hint}")
        keywords.append(spellings[part.lower()])
    if [dictionary_VR(keyword) == "SQ" for keyword in keywords] != [True] * (len(keywords) - 1) + [False]:
        raise ValueError("write an attribute inside a sequence as SequenceKeyword.AttributeKeyword")
    return ".".join(keywords)


Attribute = Annotated[str, AfterValidator(_check_attribute)]


class Condition(Values):
    """Holds when a value of one of the attributes passes every test given. Letter case is ignored."""

    attribute: OneOrMore[Attribute]
    """DICOM keywords. Inside a sequence: `SequenceKeyword.AttributeKeyword`."""
    equals: OneOrMore[Text] | None = None
    """The value is one of these. Numbers compare as numbers."""
    contains: OneOrMore[Text] | None = None
    """The value contains one of these."""
    affirms: OneOrMore[Text] | None = None
    """Whole words that are stated as a fact: not denied, doubted or past, in any of the attributes."""
    at_least: float | None = None
    """The value is a number, and no smaller."""
    at_most: float | None = None
    """The value is a number, and no larger."""
    unless: OneOrMore[Text] | None = None
    """The condition fails if any of the attributes contains one of these."""

    @model_validator(mode="after")
    def _has_a_test(self) -> Self:
        if not self.model_dump(exclude={"attribute"}, exclude_none=True):
            raise ValueError("add a test: equals, contains, affirms, at_least, at_most or unless")
        return self


Reconstructions = Annotated[dict[Text, OneOrMore[Condition]], Field(min_length=1)]
Word = Literal["best", "all", "none"]


def _check_choice(value: object) -> object:
    """By itself, a union would report its mismatch with each of its members."""
    if isinstance(value, dict):
        return TypeAdapter(Reconstructions, config=Values.model_config).validate_python(value)
    if (word := str(value).strip().lower()) not in get_args(Word) or value is None:
        raise ValueError("give best, all or none, or a block of names, each with its conditions")
    return word


class Rule(Values):
    """Applies when everything given under `sender`, `called` and `where` holds."""

    name: Text
    """Shown in the job's timeline, and by `check`."""
    sender: OneOrMore[AETitle] | None = None
    """The AE title that the sender calls from."""
    called: OneOrMore[AETitle] | None = None
    """The AE title that the sender called. The node answers to every title named here."""
    where: OneOrMore[Condition] = Field(default=())
    """Conditions on the header of one of the series' slices."""
    profile: ProfileName | None = None
    """Left out, it is the top-level `profile`."""
    destinations: OneOrMore[Text] | None = None
    """Left out, it is every destination."""
    priority: int = Field(default=0, ge=-1000, le=1000)
    """Higher is analysed first."""
    series: Annotated[Word | Reconstructions, BeforeValidator(_check_choice)] = "best"
    """Which of a study's matching series are analysed: `best`, `all`, `none`, or names with conditions, which
    take the best series for each name."""
