"""Training classifiers and purifiers. There is one loop; recipes differ in loss and batches."""
