"""The default recipe: several experts score the labels, and the label graph reconciles them."""
