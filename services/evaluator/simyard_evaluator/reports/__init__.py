"""HTML reports and replay pages."""
