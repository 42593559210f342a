"""What an element is: nests, specs, sparse tensors, and how they become batches."""
