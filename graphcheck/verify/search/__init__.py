"""Looking for the input that shows a fault, aimed at the regions in which the models differ."""
