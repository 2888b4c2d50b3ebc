"""The kernels that aggregate over the baskets that contain known itemsets."""
