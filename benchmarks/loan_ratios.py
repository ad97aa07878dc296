"""A user's own step. It has a file to itself, since a job that unpickles the model imports it."""


def ratios(loan):
    income = loan["annual_inc"] + 1
    return loan.assign(
        loan_to_income=loan["funded_amnt"] / income,
        instalment_use=loan["total_bal_il"] / (loan["total_il_high_credit_limit"] + 1),
        balance_to_income=loan["total_bal_il"] / income,
        share_of_new=loan["open_il_12m"] / (loan["num_il_tl"] + 1),
        excess_revolving=loan["revol_util"] - loan["all_util"],
        interest_to_income=loan["funded_amnt"] * loan["int_rate"] / income,
    )
