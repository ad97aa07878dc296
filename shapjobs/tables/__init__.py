"""The output tables, one file for each. `registry` lists them."""
