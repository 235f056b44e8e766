"""An experiment is a list of configs and a pure function from their records to a report."""
