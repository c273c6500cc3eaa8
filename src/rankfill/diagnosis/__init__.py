"""What kind of missingness a table has."""
