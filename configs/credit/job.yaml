# Reasons for declined loans. Run build.py first; docs/guides/reasons.md goes through it.
name: declines
input: {path: ../../demo/credit/applications, keys: [application], date_column: date, retention_days: forever}
model:
  path: ../../demo/credit/model.json
  output: log_odds
  points: {offset: 487.1, factor: -28.85}
fill:
  kind: interventional
  background: {path: ../../demo/credit/training.parquet}
output: {path: ../../demo/credit/explained}
reasons:
  adverse: lower
  when: {below: 560}
  top: 4
  min_value: 0.5
  require_codes: true
  codes:
    R01: {features: [annual_inc], text: Income}
    R02: {features: [funded_amnt], text: Amount of the loan}
    R03:
      features: [revol_util, all_util]
      text:
        low: Too little use of credit
        high: Balances too high for their limits
        missing: No open accounts
        otherwise: Use of credit
    R04:
      features: [inq_last_6mths, inq_last_12m]
      text: {high: Too many recent inquiries, otherwise: Number of recent inquiries}
    R05: {features: [delinq_2yrs], text: {high: Late payments, otherwise: Payment history}}
