"""Run with DBOS's own Python: prints the milliseconds for the same workflows as `steps.py`, on SQLite in WAL mode."""

import json
import sqlite3
import statistics
import sys
import time
from contextlib import closing

from dbos import DBOS


@DBOS.step()
def step(number):
    return number


@DBOS.workflow()
def workflow(steps):
    for number in range(steps):
        step(number)


def milliseconds(runs, steps):
    started = time.perf_counter()
    for handle in [DBOS.start_workflow(workflow, steps) for _ in range(runs)]:
        handle.get_result()
    return (time.perf_counter() - started) * 1000


def main():
    database, repeats = sys.argv[1], int(sys.argv[2])
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("PRAGMA journal_mode=WAL")
    DBOS(config={"name": "steps", "system_database_url": f"sqlite:///{database}", "log_level": "ERROR"})
    DBOS.launch()
    milliseconds(1, 1)
    shapes = (1, 100), (50, 10)
    print(json.dumps([statistics.median(milliseconds(*shape) for _ in range(repeats)) for shape in shapes]))
    DBOS.destroy()


if __name__ == "__main__":
    main()
