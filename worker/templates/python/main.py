"""A function. What runs outside `handler`, such as imports, is paid for only once."""


def handler(name: str) -> str:
    """Greet the one item of the input `name`."""
    return f"Hello, {name}!\n"
