"""Run a shapjobs job every night from Airflow 3. Copy this file into Airflow's folder of DAGs.

shapjobs has an environment of its own, beside the model's libraries, so Airflow only starts its command.
Clearing a task is safe at any time: a published day keeps the model that explained it.
"""

import datetime as dt
import os

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG
from airflow.timetables.interval import CronDataIntervalTimetable

SHAPJOBS = os.environ.get("SHAPJOBS_COMMAND", "/opt/shapjobs/bin/shapjobs")
JOB = os.environ.get("SHAPJOBS_JOB", "/opt/jobs/job.yaml")

# Each run stands for the day that has just ended, and starts at 02:00 of the next.
nightly = CronDataIntervalTimetable("0 2 * * *", timezone="UTC")
# A run that is triggered by hand may have no interval. It then takes the day of the last scheduled run.
DAY = """{{ (
    data_interval_start | default(none) or dag_run.run_after - macros.timedelta(hours=26)
).strftime('%Y-%m-%d') }}"""

with DAG("shapjobs", schedule=nightly, start_date=dt.datetime(2024, 1, 1), catchup=False, max_active_runs=1):
    BashOperator(
        task_id="explain",
        bash_command='exec "$SHAPJOBS" run "$JOB" --date "$DAY"',
        env={"SHAPJOBS": SHAPJOBS, "JOB": JOB, "DAY": DAY},
        append_env=True,  # the job reads its database's address from the environment
        retries=2,
        retry_delay=dt.timedelta(minutes=5),
    )
