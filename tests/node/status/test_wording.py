import pytest

from pulmonode.node.status.wording import sentence


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("`retry` runs it again.", "<code>retry</code> runs it again."),
        (
            "Run `a <b>` & <i>then</i> `c`",
            "Run <code>a &lt;b&gt;</code> &amp; &lt;i&gt;then&lt;/i&gt; <code>c</code>",
        ),
        ("One ` alone", "One ` alone"),
    ],
)
def test_what_is_between_backticks_is_code_and_all_else_stays_text(text, html):
    assert sentence(text).__html__() == html
