"""Benchmarks of profd beside its peers. Run them with `make bench BENCH=--help`."""
