"""MPNet in Flax. The name of its usual weights can be had from here without loading JAX."""

DEFAULT_MODEL = "sentence-transformers/all-mpnet-base-v2"
