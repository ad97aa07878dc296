"""The second stage: explain every shard. `dispatch` runs on the driver and `worker` on the cluster. Start at `worker`."""
