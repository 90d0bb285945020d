"""Replicated stores. etcd does all the agreeing; a single node imports none of this."""
