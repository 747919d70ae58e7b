import pytest

from aibatch_celery.core.errors import without_quotations


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Invalid input 'my secret prompt' on line 3.", "Invalid input … on line 3."),
        ("Bad text: \"it's a secret\nprompt", "Bad text: …"),
        ("The model `gpt-x` doesn't exist, and isn't yours.", None),
        ("Set OPENAI_API_KEY or aibatch_providers['openai']['api_key']. Then call resume().", None),
        ("Unknown 'foo' and 'bar'.", None),
    ],
)
def test_quoted_words_are_kept_from_monitors_and_names_are_not(message, shown):
    assert without_quotations(message) == (shown or message)
