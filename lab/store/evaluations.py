"""The latest report on each scorer and dataset, as JSON."""

import time

from lab.store.database import Database


def save(db: Database, scorer: str, dataset_id: int, report: str) -> None:
    db.write(
        "INSERT OR REPLACE INTO evaluations VALUES (?, ?, ?, ?)",
        (scorer, dataset_id, report, time.time()),
    )


def every(db: Database) -> list[str]:
    """Newest first, each under its dataset's name as it is now."""
    return db.column(
        "SELECT json_set(report, '$.dataset', name) FROM evaluations e JOIN datasets d ON d.id = dataset_id "
        "ORDER BY e.created DESC"
    )
