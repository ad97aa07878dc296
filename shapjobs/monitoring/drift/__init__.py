"""Measures how a day differs from its baseline, in its attributions and in its inputs. Start at `profile`."""
