"""How far rounding alone moves a tensor."""
