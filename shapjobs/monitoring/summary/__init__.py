"""Sums and histograms of attributions and inputs, which add up across batches and shards. Start at `totals`."""
