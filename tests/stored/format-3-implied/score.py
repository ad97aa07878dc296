import rates


def predict(houses):
    return 100 + 60 * houses["large"] + 20 * houses["large"] * houses["garden"] + rates.PER_ROOM * houses["bedrooms"]
