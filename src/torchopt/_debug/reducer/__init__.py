"""`torchopt-reduce`: makes a failing input small."""
