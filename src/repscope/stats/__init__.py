"""What every analysis needs to be honest: groups, folds, copies, shuffles and intervals."""
