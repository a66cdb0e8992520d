"""Purifiers, and classifiers defended by them."""

lazy from unperturb.defenses.chain import Defense, Purifier, purifier
lazy from unperturb.defenses.defended import Defended, defend
lazy from unperturb.defenses.table import DEFENSES

__all__ = ["DEFENSES", "Defended", "Defense", "Purifier", "defend", "purifier"]
