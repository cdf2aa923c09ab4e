# One H100 with 80 GB.
machine: h100-1
