"""The model of python.yaml: a pandas DataFrame in, one number for each row out."""


def minutes_late(flights):
    evening = flights["sched_dep_time"] >= 1600
    bad_weather = (flights["precip"] > 0) | (flights["visib"] < 2)
    return 10 * evening + 15 * bad_weather + 20 * (evening & bad_weather & (flights["origin"] == "EWR"))
