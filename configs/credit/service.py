"""A service that gives one application's score and reasons. It needs FastAPI and uvicorn, which Prefect brings.

uvicorn --app-dir configs/credit service:app
"""

from pathlib import Path

from fastapi import FastAPI, HTTPException

import shapjobs

explainer = shapjobs.Explainer.from_job(Path(__file__).with_name("job.yaml"))
app = FastAPI()


@app.post("/decision")
def decide(application: dict[str, float | str | None]) -> dict[str, object]:
    try:
        result = explainer.explain(application)
    except shapjobs.JobRefused as error:
        raise HTTPException(422, str(error)) from None
    reasons = [reason._asdict() for reason in result.reasons[0]]
    return {"points": result.predictions[0], "reasons": reasons, "model_id": result.model_id}
