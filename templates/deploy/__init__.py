"""Units, manifests and the parts that they share with the scripts."""
