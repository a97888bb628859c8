"""How a life fails."""


class ViolationError(Exception):
    """gradsum has broken a promise."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise ViolationError(complaint)
