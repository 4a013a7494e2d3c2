"""What saving a model found. It is apart from the code that saves, which imports torch."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Written:
    check: str
    """A sentence on what the check of the files found."""
    notes: list[str] = field(default_factory=list)
