"""The ops of datasets and iterators, and the parsing of records."""
