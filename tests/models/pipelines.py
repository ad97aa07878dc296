"""The first steps of the tests' pipelines."""

from sklearn import preprocessing
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline


def encoder(sparse=False, unknown="ignore"):
    return make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown=unknown), ["city"]),
        (make_pipeline(SimpleImputer(add_indicator=True), preprocessing.StandardScaler()), ["debt", "income"]),
        (preprocessing.OrdinalEncoder(), ["visits"]),
        remainder="passthrough",
        sparse_threshold=float(sparse),
    )
