"""Anderson (2017): its protocol and Table 2, and two experiments on hypotheses that it does not test."""
