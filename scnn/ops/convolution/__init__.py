"""Convolutions of any rank in any algebra: their spec, one module per strategy, and the planner that selects one."""
