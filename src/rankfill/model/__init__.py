"""A fit by position: from the options to a problem, and from its scorer to a Model."""
