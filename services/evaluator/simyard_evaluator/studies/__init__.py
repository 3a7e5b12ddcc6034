"""Studies: factors crossed over seeds, trained and evaluated through the services."""
