"""All cases by name. A module of this package holds those of a few families."""

from cases import arrays, images, irregular, maths, networks, text
from cases.family import CASES

__all__ = ["CASES", "arrays", "images", "irregular", "maths", "networks", "text"]
