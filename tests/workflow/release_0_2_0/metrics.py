def compute_worst_error(records):
    return records["error"].max(axis=(1, 2))
