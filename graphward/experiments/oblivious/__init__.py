"""`graphward oblivious demo`."""
