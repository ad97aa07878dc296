"""Computes sums and histograms that add up across batches and shards. Start at `totals`."""
