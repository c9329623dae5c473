"""Which job plays on which machine: the decision, and carrying it out."""
