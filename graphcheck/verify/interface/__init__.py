"""What is fed and fetched, what each input means, and which tensors of AFTER stand for those of BEFORE."""
