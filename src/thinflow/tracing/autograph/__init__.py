"""AutoGraph: rewrites Python functions so that their control flow works on symbolic tensors."""
