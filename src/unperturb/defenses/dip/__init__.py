"""Defenses that fit a network to each image (Ulyanov, Vedaldi and Lempitsky, 2018)."""
