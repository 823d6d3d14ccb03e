"""What stands behind the private names that are no second name for an object of ours."""
