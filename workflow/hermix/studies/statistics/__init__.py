"""Bootstrap intervals, paired differences, and the verdicts that follow from them."""
