"""Deliver events to a webhook or a chat service. Start at `delivery`."""
