"""Rows that share units, such as pupils in schools: a multivariate model with a random effect for each unit."""
