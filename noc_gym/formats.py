"""The check that every stored format shares."""


def require_format(source: object, version: object, newest: int) -> None:
    """Refuse a file that a later release wrote."""
    if isinstance(version, int) and version > newest:
        raise ValueError(
            f"{source} has format {version}, and this noc-gym reads up to format {newest}. "
            "Upgrade noc-gym."
        )
