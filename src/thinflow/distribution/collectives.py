all_gather = all_reduce = None
