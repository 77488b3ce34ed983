"""Shows from their structure alone that two models compute the same function, or where they may not."""
