# Eight H100s on one host. Each decodes with its own whole copy of the weights.
machine: h100-8
