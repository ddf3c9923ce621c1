"""`adapt`: training on unlabelled crops from new cameras, and the check that it helped."""
