"""Text tables, as programs write them and as spreadsheets save them."""
