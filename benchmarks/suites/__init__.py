"""The benchmark suites. Each `benchmark_*` function takes the `Options` and prints one Markdown table."""
