"""What `lab import` and the Data tab need to read a file, beyond the public API."""

from lab.data.importing import ALREADY_THERE, Preview, Skipped, preview
from lab.data.layouts.hints import Hint, UnclearFile
from lab.data.layouts.options import ROLES, parse_map

__all__ = ["ALREADY_THERE", "ROLES", "Hint", "Preview", "Skipped", "UnclearFile", "parse_map", "preview"]
