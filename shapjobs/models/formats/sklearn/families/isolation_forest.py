"""An isolation forest: a power of two of a row's mean depth."""

import numpy as np
from sklearn.ensemble._iforest import _average_path_length

from shapjobs.models.formats.sklearn.families.trees import sum_of, tree_of
from shapjobs.models.formats.sklearn.family import Family, reads
from shapjobs.models.structure.functions import exp
from shapjobs.models.structure.scores import Score


@reads("sklearn", "IsolationForest")
class Isolation(Family):
    def decision_function(self) -> list[Score]:
        model = self.estimator
        members = []
        usual = len(model.estimators_) * float(_average_path_length([model._max_samples])[0])
        if not usual:
            raise self.unknown()
        for i, member in enumerate(model.estimators_):
            depth = model._decision_path_lengths[i] + model._average_path_length_per_tree[i] - 1
            columns = model.estimators_features_[i] if model._max_features != model.n_features_in_ else None
            members.append(tree_of(member.tree_, depth[:, None] / usual, columns=columns))
        (depth,) = sum_of(members, np.zeros(1), model, self.inputs)
        return [-exp(depth * -np.log(2)) - float(model.offset_)]
