"""Deep InfoMax (Hjelm et al. 2019), and the evaluations of its paper."""
