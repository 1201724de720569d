"""The study of further sensing problems: trials under each policy, and their comparison."""
