"""The latest report on each scorer and dataset, as JSON."""

import time

from lab.store.database import Database


def save(db: Database, scorer: str, dataset_id: int, report: str) -> None:
    db.write(
        "INSERT OR REPLACE INTO evaluations VALUES (?, ?, ?, ?)",
        (scorer, dataset_id, report, time.time()),
    )


def every(db: Database) -> list[str]:
    """Newest first."""
    return [row["report"] for row in db.execute("SELECT report FROM evaluations ORDER BY created DESC")]
