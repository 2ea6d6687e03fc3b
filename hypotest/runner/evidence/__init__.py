"""Evidence: the measurements that a plan asks for, taken once and stored."""
