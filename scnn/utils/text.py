"""Making a user's text safe to print."""


def escape_unprintable(text: str) -> str:
    """Replace control characters by their escape sequences, so that `text` stays on its line."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
