"""Files for gradsum-train, and a reader of its exports that follows docs/export.md alone."""

import csv
import json

import numpy as np

GIVEN = ("--dim", 4, "--lr", 0.1, "--l2", 0.01)


def write(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header.split(","), *rows])
    return path


def interactions(rows, seed, users=range(200)):
    """Each user mostly chooses among the items of one of ten tastes."""
    random = np.random.default_rng(seed)
    who = random.choice(users, rows)
    taste = np.where(random.random(rows) < 0.9, who % 10, random.integers(10, size=rows))
    return list(
        zip(who.tolist(), (taste * 30 + random.integers(30, size=rows)).tolist(), strict=True)
    )


def clicks(rows, seed, users=range(200)):
    """Rows of CLICKS: a user clicks on its own taste, on the tag t1, and on low prices."""
    random = np.random.default_rng(seed)
    made = []
    for user, item in interactions(rows, seed, users):
        shown = item if random.random() < 0.5 else int(random.integers(300))
        tags = random.choice(8, random.integers(4), replace=False)
        price = round(float(np.exp(random.normal(2, 1))), 2)
        score = 3 * (shown // 30 == user % 10) + 2 * (1 in tags) - np.log(price)
        clicked = int(random.random() < 1 / (1 + np.exp(-score)))
        listed = "|".join(f"t{tag}" for tag in tags)
        made.append([user, shown, listed, price if random.random() < 0.9 else "NA", clicked])
    return made


CLICKS = "user,item,tags,price,clicked"


def squash(z):
    return z if abs(z) <= 2.5 else np.sign(z) * (2.5 + np.log1p(min(abs(z) - 2.5, 1000)))


class Exported:
    def __init__(self, folder):
        self.folder = folder
        self.model = json.loads((folder / "model.json").read_text("utf-8"))
        self.columns = {column["name"]: column for column in self.model["columns"]}
        self.features = {name: self.read(each["stem"]) for name, each in self.columns.items()}

    def read(self, stem):
        with (self.folder / f"{stem}.ids.csv").open(newline="", encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        arrays = (np.load(self.folder / f"{stem}.{part}.npy") for part in ("vectors", "weights"))
        return {
            (row["id"], row["kind"]): (int(row["field"]), vector, weight)
            for row, vector, weight in zip(rows, *arrays, strict=True)
        }

    def ids(self, name):
        return {text for text, _ in self.features[name]}

    def vectors(self, name):
        return {text: vector for (text, _), (_, vector, _) in self.features[name].items()}

    @staticmethod
    def of_number(text, number, numeric):
        yield (text, f"bucket {np.searchsorted(numeric['edges'], number, 'right')}"), 1
        yield (text, "score"), squash((number - numeric["centre"]) / numeric["spread"])

    def of_cell(self, name, cell):
        column = self.columns[name]
        if "special" in column:
            for index, value in (word.rsplit(":", 1) for word in cell.split()):
                own = column["special"].get(index, column)
                if float(value) == 0:
                    continue
                if "edges" in own:
                    yield from self.of_number(index, float(value), own)
                else:
                    yield (index, "value"), squash(float(value) / own["size"])
        elif "list_separators" in column:
            sign = next((sign for sign in column["list_separators"] if sign in cell), "|")
            yield from (((item, "category"), 1) for item in cell.split(sign))
        elif "edges" not in column:
            yield (cell, "category"), 1
        elif cell in ("", "NA"):
            yield ("", "missing"), 1
        else:
            yield from self.of_number("", float(cell), column)
            yield (cell, "number"), 1

    def predict(self, cells):
        """From the cells by their columns' names."""
        model = self.model
        used = [
            (x, *self.features[name][key])
            for name in self.columns
            for key, x in self.of_cell(name, str(cells[name]))
            if key in self.features[name]
        ]
        terms = np.array([x * vector for x, _, vector, _ in used]).reshape(-1, model["dim"])
        score = model["bias"] + sum(x * weight for x, _, _, weight in used)
        score += (np.square(terms.sum(0)).sum() - np.square(terms).sum()) / 2
        if model["model"] == "deepfm":
            score += self.network([field for _, field, _, _ in used], terms)
        if model["task"] == "regression":
            return np.clip(model["mean"] + model["scale"] * score, model["low"], model["high"])
        return score if model["task"] == "ranking" else 1 / (1 + np.exp(-score))

    def network(self, fields, terms):
        layers = [
            [np.load(self.folder / f"network.layer{k}.{part}.npy") for part in ("weights", "bias")]
            for k in range(3)
        ]
        values = np.zeros(len(layers[0][0])).reshape(-1, self.model["dim"])
        np.add.at(values, fields, terms)
        values = values.ravel()
        for k, (weights, bias) in enumerate(layers):
            values = (np.maximum(values, 0) if k else values) @ weights + bias
        return values[0]
