"""Tables II and III: accuracy by attribute."""

from reid_sparse.report import Section
from reid_sparse.studies.lab import Lab, percent

_COLUMNS = {
    "accuracy": "accuracy",
    "majority_accuracy": "always the majority",
    "balanced_accuracy": "balanced",
    "f1": "F1",
}


def study(lab: Lab) -> Section:
    seeds = [trial.metrics["attributes"] for trial in lab.trials()]
    lines = {name: [scores["by_attribute"][name] for scores in seeds] for name in seeds[0]["by_attribute"]}
    rows = [
        [name, *(percent(scores[key] for scores in runs) for key in _COLUMNS)]
        for name, runs in (*lines.items(), ("mean by binary column", seeds))
    ]
    return Section(
        "Attributes (Tables II and III)",
        "A plain ResNet-50 predicts the attributes. Its figures are in tables that we do not hold.",
        "The whole model's predictions on the labelled gallery images. Many attributes are rare, so accuracy means "
        "something only beside the score of always giving the commonest answer. By the label authors' rule, where "
        f"an unknown label counts as wrong, the mean over attributes is {percent(s['group_accuracy'] for s in seeds)}.",
        {"seeds": seeds},
        [[["attribute", *_COLUMNS.values()], *rows]],
    )
