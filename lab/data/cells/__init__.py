"""Reading one cell, as text, messages, fields or a judgement. Nothing here knows about columns or files."""
