"""Input: which rows there are for each partition, and how to read them. `registry` lists the formats."""
