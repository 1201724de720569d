"""The paper's fixed rules, which have no error control, and its reference integral."""
