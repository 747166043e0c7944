"""ropekit beside its peers, on the same inputs in one process. docs/peers.md gives the method."""
